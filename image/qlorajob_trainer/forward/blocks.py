"""What is done to a model's transformer blocks as wholes: activation checkpointing and compilation."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from qlorajob_trainer.forward import heap
from qlorajob_trainer.kernels.patches import Patches, Unsuitable

# A block is compiled for training and evaluation, with and without a gradient for its input and dequantised weights.
_COMPILED_VARIANTS = 64


def of(model: Any) -> list[Any]:
    """The blocks that text passes through, in order. A model with code of its own may not mark any."""
    text_model = model if model.config.is_encoder_decoder else model.get_decoder()
    return [module for module in text_model.modules() if isinstance(module, GradientCheckpointingLayer)]


def checkpoint_first(model: Any, count: int | None, patches: Patches) -> None:
    """Checkpoint `count` blocks, or with None all. The first ones' activations would be held the longest."""
    # The reentrant kind makes DDP mark a parameter ready twice.
    options = {"use_reentrant": False, **({"context_fn": heap.trimming_contexts} if model.device.type == "cpu" else {})}
    blocks = of(model)
    for block in blocks[:count]:
        patches.set(block, "forward", _checkpointed(block.forward, options))
    if not blocks and count != 0 and model.supports_gradient_checkpointing:
        model.activation_checkpointing_enable(options)
        model.disable_input_require_grads()  # only the reentrant kind needs them
        patches.callback(model.activation_checkpointing_disable)


def _checkpointed(forward: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """transformers' own lies inside the block's forward method, where it would keep a compiler from splitting it."""

    def checkpointed(*inputs: Any, **named: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*inputs, **named)
        return checkpoint(lambda *again: forward(*again, **named), *inputs, **options)

    return checkpointed


def compile_each(model: Any, patches: Patches) -> None:
    """The blocks share their code, so all take about as long to compile as one."""
    if not (blocks := of(model)):
        raise Unsuitable("the model does not mark its blocks")
    torch.compiler.config.recompile_limit = _COMPILED_VARIANTS
    for block in blocks:
        patches.set(block, "forward", torch.compile(block.forward, dynamic=True))
