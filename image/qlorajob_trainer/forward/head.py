"""The loss, from logits for the supervised tokens alone. A vocabulary's logits can outweigh all other activations."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from qlorajob.planning.memory import LOGIT_ROWS_AT_ONCE


def _chunk_loss(hidden: Tensor, weight: Tensor, wanted: Tensor, gradient: Tensor | None) -> Tensor:
    """Fills `gradient` in. A function of its own, so that one chunk's logits are freed before the next are made."""
    scores = (hidden.to(weight.dtype) @ weight.T).float()
    scores -= scores.amax(1, keepdim=True)
    of_wanted = scores.gather(1, wanted)
    sums = scores.exp_().sum(1, keepdim=True)
    if gradient is not None:
        slopes = scores.div_(sums).scatter_add_(1, wanted, torch.full_like(sums, -1))
        gradient.copy_(slopes.to(weight.dtype) @ weight)
    return (sums.log() - of_wanted).sum()


class _ChunkedLoss(torch.autograd.Function):
    """Works out the gradient while a chunk's logits are at hand, so none is kept or made twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        total = hidden.new_zeros((), dtype=torch.float32)
        context.gradient = torch.empty_like(hidden) if context.needs_input_grad[0] else None
        at_once = LOGIT_ROWS_AT_ONCE[hidden.device.type]
        for start in range(0, len(targets), at_once):
            rows = slice(start, start + at_once)
            gradient = None if context.gradient is None else context.gradient[rows]
            total += _chunk_loss(hidden[rows], weight, targets[rows, None], gradient)
        return total

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, None, None]:
        return (context.gradient.float() * scale).to(context.gradient.dtype), None, None


def can_be_chunked(head: Any) -> bool:
    return type(head) is torch.nn.Linear and head.bias is None and not head.weight.requires_grad


@contextlib.contextmanager
def giving_the_loss(head: Any, places: Tensor, targets: Tensor) -> Iterator[None]:
    """The model's "logits" are then the summed loss. Within the head's own call, ZeRO-3 has its weight gathered."""

    def forward(hidden: Tensor) -> Tensor:
        return _ChunkedLoss.apply(hidden.flatten(0, 1)[places], head.weight, targets).reshape(1, 1, 1)

    head.forward = forward
    try:
        yield
    finally:
        del head.forward


@contextlib.contextmanager
def giving_some_logits(head: Any, places: Tensor) -> Iterator[None]:
    with head.register_forward_pre_hook(lambda _, inputs: (inputs[0].flatten(0, 1)[places][None],)):
        yield
