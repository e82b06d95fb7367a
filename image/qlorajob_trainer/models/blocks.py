"""Finds a model's transformer blocks, and checkpoints or compiles them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from qlorajob_trainer.models import heap
from qlorajob_trainer.models.patches import Patches, Unsuitable

# A block is compiled for training and evaluation, with and without a gradient for its input and dequantised weights.
_COMPILED_VARIANTS = 64


def of(model: Any) -> list[Any]:
    """Return the blocks that text passes through, in order. A model with code of its own may not mark any."""
    text_model = model if model.config.is_encoder_decoder else model.get_decoder()
    return [module for module in text_model.modules() if isinstance(module, GradientCheckpointingLayer)]


class ActivationCheckpointing:
    """Recomputes the first blocks in the backward pass. Their activations would otherwise be held the longest."""

    def __init__(self, model: Any, layers: int | None, patches: Patches) -> None:
        self.layers = layers
        """How many blocks are checkpointed, or None for all. It may be lowered for a pass, and raised again."""
        # The reentrant kind makes DDP mark a parameter ready twice.
        self._options: dict[str, Any] = {"use_reentrant": False}
        if model.device.type == "cpu":
            self._options["context_fn"] = lambda: (heap.trimming(), heap.trimming())
        blocks = of(model)
        for index, block in enumerate(blocks[:layers]):
            # transformers' own checkpoint lies inside the block's call, where it keeps a compiler from splitting it.
            patches.set(block, "forward", functools.partial(self._forward, index, block.forward))
        if not blocks and layers != 0 and model.supports_gradient_checkpointing:
            model.activation_checkpointing_enable(self._options)
            model.disable_input_require_grads()  # only the reentrant kind needs them
            patches.callback(model.activation_checkpointing_disable)

    def _forward(self, index: int, forward: Callable[..., Any], /, *inputs: Any, **named: Any) -> Any:
        if not torch.is_grad_enabled() or (self.layers is not None and index >= self.layers):
            return forward(*inputs, **named)
        return checkpoint(functools.partial(forward, **named), *inputs, **self._options)


def compile_each(model: Any, patches: Patches) -> None:
    """Compile each block. They share their code, so all take about as long to compile as one."""
    if not (blocks := of(model)):
        raise Unsuitable("the model does not mark its blocks")
    torch.compiler.config.recompile_limit = _COMPILED_VARIANTS
    for block in blocks:
        patches.set(block, "forward", torch.compile(block.forward, dynamic=True))
