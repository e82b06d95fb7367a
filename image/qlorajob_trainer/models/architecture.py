"""Builds a model's layers without their weights, and finds its projections: the weights to quantise and to adapt."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

from qlorajob.api.reasons import Reason
from qlorajob.sizing.weights import Projection
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models.base_model import ModelInfo, is_multimodal

_GATES = ("gate", "shared_expert_gate")
# Mamba's fused kernels read these layers' weights and never call them, so they would skip an adapter.
_READ_BY_MAMBA = ("out_proj", "dt_proj", "x_proj")


def skeleton(base: ModelInfo, dtype: torch.dtype = torch.float32) -> Any:
    """Build the model on the meta device, as the class that it is published as."""
    unset_hf_deepspeed_config()  # after ZeRO-3, transformers would shard it, and wait for ranks that have left
    config = copy.deepcopy(base.config)
    try:
        with torch.device("meta"):
            return _auto_class(base).from_config(config, dtype=dtype, trust_remote_code=base.trust_remote_code)
    except ValueError as error:
        if "Unrecognized configuration class" not in str(error):
            raise
        message = f"spec.model.uri: {config.model_type} is neither a causal nor an encoder-decoder language model"
        raise Diagnosed(Reason.INVALID_SPEC, message) from None


def _auto_class(base: ModelInfo) -> Any:
    config = base.config
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    is_text_only = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    is_text_only &= type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if base.recipe > 1 and not is_text_only and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def language_model(model: Any) -> Any:
    """Return the part that text passes through, without the towers for pictures and sound."""
    return model.get_decoder() if is_multimodal(model.config) else model


def projections(model: Any, recipe: int) -> list[Projection]:
    """List the language model's linear layers and experts, without its head, its routers and what Mamba reads itself.

    The first recipe quantised every linear layer but the head, and no experts.
    """
    own = set(language_model(model).modules())
    in_fp32 = model._keep_in_fp32_modules  # noqa: SLF001 (transformers' quantisers read it too)
    kept = HfQuantizer.get_modules_to_not_convert(model, None, in_fp32)
    found: list[Projection] = []
    for path, module in model.named_modules():
        if module in own and is_experts(module):
            found += _of_experts(path, module, recipe > 1)
        elif isinstance(module, torch.nn.Linear | Conv1D) and module is not model.get_output_embeddings():
            if hasattr(module, "n_groups"):  # DeepSeek-V4 has several layers in one, which LoRA cannot follow
                continue
            if recipe > 1 and (module not in own or _routes(model, path) or _is_read_by_mamba(model, path)):
                continue
            is_plain = isinstance(module, Conv1D) or type(module) is torch.nn.Linear
            outputs, inputs = reversed(module.weight.shape) if isinstance(module, Conv1D) else module.weight.shape
            found.append(Projection(path, inputs, outputs, quantised=is_plain and should_convert_module(path, kept)))
    return found


def is_experts(module: Any) -> bool:
    """Say whether a module holds all of a layer's experts, in the form that `experts.py` computes."""
    is_standard = hasattr(module, "is_transposed") and not getattr(module, "has_post_expert_norm", True)
    return (is_standard and hasattr(module, "down_proj")) or type(module).__name__ == "Llama4TextExperts"


def is_transposed(layer: Any) -> bool:
    """Say whether a layer's weights are inputs by outputs, where LoRA and bitsandbytes have outputs by inputs."""
    if is_experts(layer):
        return bool(getattr(layer, "is_transposed", True))
    return isinstance(layer, Conv1D | torch.nn.Embedding)


def _of_experts(path: str, module: Any, quantised: bool) -> Iterator[Projection]:
    for name in ("gate_up_proj" if getattr(module, "has_gate", True) else "up_proj", "down_proj"):
        experts, *widths = getattr(module, name).shape
        inputs, outputs = widths if is_transposed(module) else reversed(widths)
        yield Projection(f"{path}.{name}", inputs, outputs, experts, quantised)


def _routes(model: Any, path: str) -> bool:
    """Say whether a layer chooses experts, or the tokens of sparse attention. A `gate` must lie beside experts."""
    parts = path.split(".")
    parents = (model.get_submodule(".".join(parts[:at])) for at, part in enumerate(parts) if part in _GATES)
    return bool({"router", "indexer"} & {*parts}) or any(
        "expert" in child for each in parents for child, _ in each.named_children()
    )


def _is_read_by_mamba(model: Any, path: str) -> bool:
    parent, _, name = path.rpartition(".")
    return name in _READ_BY_MAMBA and all(hasattr(model.get_submodule(parent), each) for each in ("A_log", "D"))
