"""The fast paths, and how each is put on a model."""

import dataclasses
from enum import StrEnum
from typing import Any

from qlorajob.sizing.shape import why_not_packed
from qlorajob_trainer.forward import blocks, layouts
from qlorajob_trainer.forward.objective import Objective
from qlorajob_trainer.forward.trial import Trial
from qlorajob_trainer.kernels import attention, head, liger, linear4bit
from qlorajob_trainer.kernels.patches import Patches, Unsuitable


class FastPath(StrEnum):
    """The values are their names in `report.json`."""

    FUSED_LAYERS = "fused 4-bit layers"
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
    FastPath.FUSED_NORMS: liger.fuse_norms,
    FastPath.FUSED_ACTIVATIONS: liger.fuse_gated_activations,
    FastPath.FUSED_ROPE: liger.fuse_rotary_embedding,
    FastPath.COMPILED: blocks.compile_each,
}


def apply(path: FastPath, objective: Objective, trial: Trial, patches: Patches) -> Objective:
    """Change the objective's model through `patches`, and return the objective to use with it.

    The fused loss comes after the chunked one, and flash attention after packing.
    """
    model = objective.model
    match path:
        case FastPath.CHUNKED_LOSS:
            return dataclasses.replace(objective, chunked_loss=head.ChunkedLoss.of(model, trial.logits))
        case FastPath.SUPERVISED_LOGITS:
            return dataclasses.replace(objective, skips_unsupervised_logits=True)
        case FastPath.FUSED_LOSS:
            assert objective.chunked_loss
            fused = dataclasses.replace(objective.chunked_loss, cross_entropy=liger.cross_entropy)
            return dataclasses.replace(objective, chunked_loss=fused)
        case FastPath.PACKING:
            _require_packable(model, trial)
            _attend_with(attention.BY_EXAMPLE, model, patches)
            return dataclasses.replace(objective, layout=layouts.packed)
        case FastPath.FLASH_ATTENTION:
            _attend_with(attention.VARIABLE_LENGTH, model, patches)
        case FastPath.UNGROUPED:
            _attend_with(attention.PADDED, model, patches)
        case _:
            _ON_THE_MODEL[path](model, patches)
    return objective


def has_grouped_sdpa(model: Any) -> bool:
    is_grouped = any(getattr(module, "num_key_value_groups", 1) > 1 for module in model.modules())
    return is_grouped and model.config.get_text_config()._attn_implementation == "sdpa"


def _attend_with(implementation: str, model: Any, patches: Patches) -> None:
    config = model.config if model.config.is_encoder_decoder else model.config.get_text_config()
    patches.set(config, "_attn_implementation", implementation)


def _require_packable(model: Any, trial: Trial) -> None:
    """Refuse what a trial on short examples, without dropout, would not show."""
    config = model.config.get_text_config()
    if model.config.is_encoder_decoder or config._attn_implementation != "sdpa":
        raise Unsuitable("the model's attention cannot be replaced")
    if reason := why_not_packed(config.to_dict()):
        raise Unsuitable(reason)
    # The trial narrows a sliding window where it can.
    for window in filter(None, (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))):
        if len(trial.examples[-1].tokens) <= window < trial.longest:
            raise Unsuitable(f"examples are longer than the model's attention window of {window}")
