"""Names the fast paths, and applies each to a model."""

import dataclasses
from enum import StrEnum
from typing import Any

from transformers import PreTrainedModel

from qlorajob.sizing.shape import why_not_packed
from qlorajob_trainer.kernels import attention, grouped, head, liger, linear4bit
from qlorajob_trainer.kernels.forward import ForwardPass
from qlorajob_trainer.kernels.trial import Trial
from qlorajob_trainer.models import blocks
from qlorajob_trainer.models.patches import Patches, Unsuitable


class FastPath(StrEnum):
    """An optimisation of the forward pass. The values are the names in `report.json`."""

    FUSED_LAYERS = "fused 4-bit layers"
    GROUPED_EXPERTS = "grouped experts"
    CHUNKED_LOSS = "a chunked loss"
    SUPERVISED_LOGITS = "supervised logits"
    FUSED_LOSS = "fused cross-entropy"
    PACKING = "packing"
    FLASH_ATTENTION = "variable-length flash attention"
    UNGROUPED = "repeated key and value heads"
    FUSED_NORMS = "fused norms"
    FUSED_ACTIVATIONS = "fused gated activations"
    FUSED_ROPE = "fused rotary embeddings"
    COMPILED = "torch.compile"


_ON_THE_MODEL = {
    FastPath.FUSED_LAYERS: linear4bit.fuse,
    FastPath.GROUPED_EXPERTS: grouped.use_for_experts,
    FastPath.FUSED_NORMS: liger.fuse_norms,
    FastPath.FUSED_ACTIVATIONS: liger.fuse_gated_activations,
    FastPath.FUSED_ROPE: liger.fuse_rotary_embedding,
    FastPath.COMPILED: blocks.compile_each,
}


def apply(path: FastPath, forward: ForwardPass, trial: Trial, patches: Patches) -> ForwardPass:
    """Change the model through `patches`, and return the forward pass to use with it.

    The fused loss must come after the chunked one, and flash attention after packing.
    """
    model = forward.model
    match path:
        case FastPath.CHUNKED_LOSS:
            return dataclasses.replace(forward, logits="chunked", chunked_head=head.ChunkedHead.of(model, trial.logits))
        case FastPath.SUPERVISED_LOGITS:
            return dataclasses.replace(forward, logits="supervised")
        case FastPath.FUSED_LOSS:
            assert forward.chunked_head
            fused = dataclasses.replace(forward.chunked_head, cross_entropy=liger.cross_entropy)
            return dataclasses.replace(forward, chunked_head=fused)
        case FastPath.PACKING:
            _require_packable(model, trial)
            _replace_attention("sdpa", attention.BY_EXAMPLE, model, patches)
            return dataclasses.replace(forward, layout="packed")
        case FastPath.FLASH_ATTENTION:
            _replace_attention(attention.BY_EXAMPLE, attention.VARIABLE_LENGTH, model, patches)
        case FastPath.UNGROUPED:
            _replace_attention("sdpa", attention.PADDED, model, patches)
        case _:
            _ON_THE_MODEL[path](model, patches)
    return forward


def has_grouped_queries(model: Any) -> bool:
    return any(getattr(module, "num_key_value_groups", 1) > 1 for module in model.modules())


def _replace_attention(current: str, wanted: str, model: Any, patches: Patches) -> None:
    config = model.config if model.config.is_encoder_decoder else model.config.get_text_config()
    text_model = next(each for each in model.modules() if isinstance(each, PreTrainedModel) and each.config is config)
    patches.callback(text_model.set_attn_implementation, current)
    text_model.set_attn_implementation(wanted)


def _require_packable(model: Any, trial: Trial) -> None:
    """Refuse packing for what a trial on short examples, without dropout, would not show."""
    config = model.config.get_text_config()
    if trial.plain.processor:
        raise Unsuitable("the data has images, for which a model makes masks and positions of its own")
    if model.config.is_encoder_decoder or not trial.uses_sdpa:
        raise Unsuitable("the model's attention cannot be replaced")
    if reason := why_not_packed(config.to_dict()):
        raise Unsuitable(reason)
    # The trial narrows a sliding window where it can.
    for window in filter(None, (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))):
        if len(trial.examples[-1].tokens) <= window < trial.longest:
            raise Unsuitable(f"examples are longer than the model's attention window of {window}")
