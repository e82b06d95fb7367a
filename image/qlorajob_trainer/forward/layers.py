"""Faster forward methods for single layers. Each is set on an instance, so deleting it undoes it."""

import types
from typing import Any

from peft.tuners.lora.bnb import Linear4bit
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from qlorajob_trainer.forward import heap


def _adapter_first(layer: Any, inputs: Tensor) -> Tensor:
    """PEFT copies the base layer's output and scales the adapter's at full width. Neither is needed.

    The base layer comes last because it keeps nothing for the backward pass: a checkpoint's recomputation stops at the
    last tensor that is kept, and so skips each block's final and widest product.
    """
    (name,) = layer.active_adapters
    update = layer.lora_B[name](layer.lora_A[name](layer.lora_dropout[name](inputs)) * layer.scaling[name])
    return layer.base_layer(inputs) + update


def use_lean_adapters(model: Any) -> None:
    for layer in model.modules():
        if type(layer) is Linear4bit and not layer.lora_variant:
            layer.forward = types.MethodType(_adapter_first, layer)


def use_liger(model: Any) -> None:
    from liger_kernel.transformers.monkey_patch import MODEL_TYPE_TO_APPLY_LIGER_FN, _apply_liger_kernel_to_instance

    if model.config.model_type not in MODEL_TYPE_TO_APPLY_LIGER_FN:
        raise NotImplementedError(f"it has none for {model.config.model_type}")
    # Its rotary embedding is patched into a whole module, which could not be undone. The loss is ours.
    _apply_liger_kernel_to_instance(model.get_base_model(), rope=False, fused_linear_cross_entropy=False)


def checkpoint_first(model: Any, count: int) -> None:
    """The first layers' activations would be held the longest."""
    if not count:
        return
    trimming = {"context_fn": heap.trimming_contexts} if model.device.type == "cpu" else {}
    # The reentrant kind makes DDP mark a parameter ready twice.
    model.activation_checkpointing_enable({"use_reentrant": False, **trimming})
    model.disable_input_require_grads()  # only the reentrant kind needs them
    for layer in [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)][count:]:
        layer.gradient_checkpointing = False
