"""The loss, from logits for the supervised tokens alone. A vocabulary's logits can outweigh all other activations."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qlorajob.sizing.memory import LOGIT_ROWS_AT_ONCE
from qlorajob_trainer.kernels.patches import Patches, Unsuitable

CrossEntropy = Callable[[Tensor, Tensor, float | None, bool], Tensor]
"""Takes logits, targets and the soft cap, and returns the summed loss. If asked, the gradient replaces the logits."""

_TINY, _HUGE = 2.0**-20, 2.0**30


def cross_entropy(logits: Tensor, targets: Tensor, cap: float | None, with_gradient: bool) -> Tensor:
    scores, wanted = logits.float(), targets[:, None]
    if cap:
        squashed = scores.div_(cap).tanh_()
        scores = squashed * cap
    scores -= scores.amax(1, keepdim=True)
    of_wanted = scores.gather(1, wanted)
    sums = scores.exp_().sum(1, keepdim=True)
    if with_gradient:
        slopes = scores.div_(sums).scatter_add_(1, wanted, torch.full_like(sums, -1))
        logits.copy_(slopes.mul_(squashed.square_().neg_().add_(1)) if cap else slopes)
    return (sums.log() - of_wanted).sum()


@dataclass(frozen=True)
class ChunkedLoss:
    """The loss of a frozen head whose logits the model turns into `cap * tanh(scale * logits / cap)`."""

    scale: float = 1.0
    cap: float | None = None
    cross_entropy: CrossEntropy = cross_entropy

    @classmethod
    def of(cls, model: Any, run: Callable[[], Tensor]) -> "ChunkedLoss":
        """Find the scale and the cap by what the model does to known logits. `run` returns the logits of a pass.

        Each family has its own names for them, and some multiply by the number that others divide by.
        """
        head = model.get_output_embeddings()
        if type(head) is not torch.nn.Linear or any(weight.requires_grad for weight in head.parameters()):
            raise Unsuitable("the model's head is trained, or is no plain linear layer")
        known = torch.linspace(-300, 300, head.out_features, device=head.weight.device)
        known[0], known[1] = _TINY, _HUGE
        with Patches() as patches, torch.no_grad():
            patches.set(head, "forward", lambda _: known.clone()[None, None])
            found = run().flatten().float()
        scale = found[0].item() / _TINY
        cap = found[1].item() if found[1].item() < scale * _HUGE / 2 else None
        expected = cap * torch.tanh(known * scale / cap) if cap else known * scale
        if found.shape != known.shape or not torch.allclose(found, expected, rtol=1e-4, atol=0):
            raise Unsuitable("the model does more to its logits than scale and cap them")
        return cls(1.0 if abs(scale - 1) < 1e-6 else scale, cap)

    @contextlib.contextmanager
    def in_place_of_logits(self, model: Any, places: Tensor, targets: Tensor) -> Iterator[None]:
        """The model's "logits" are then the summed loss. Within the head's own call, ZeRO-3 has its weight gathered."""
        head, losses = model.get_output_embeddings(), []

        def forward(hidden: Tensor) -> Tensor:
            return _Chunks.apply(hidden.flatten(0, 1).index_select(0, places), targets, head, self).reshape(1, 1, 1)

        # The model would scale and cap the loss, so it gets a copy, and the loss is put back in its output.
        def set_aside(_: Any, __: Any, loss: Tensor) -> Tensor:
            losses.append(loss)
            return loss.detach().clone()

        def put_back(_: Any, __: Any, output: Any) -> None:
            output.logits = losses.pop()

        with Patches() as patches:
            patches.set(head, "forward", forward)
            patches.enter_context(head.register_forward_hook(set_aside))
            patches.enter_context(model.register_forward_hook(put_back, prepend=True))  # before DeepSpeed's hooks
            yield

    def of_chunk(self, hidden: Tensor, targets: Tensor, head: Any, gradient: Tensor | None) -> Tensor:
        """Fills `gradient` in. A function of its own, so that one chunk's logits are freed before the next are made."""
        logits = torch.nn.functional.linear(hidden.to(head.weight.dtype), head.weight, head.bias)
        if self.scale != 1:
            logits *= self.scale
        loss = self.cross_entropy(logits, targets, self.cap, gradient is not None)
        if gradient is not None:
            gradient.copy_(logits @ head.weight)
        return loss


class _Chunks(torch.autograd.Function):
    """Works out the gradient while a chunk's logits are at hand, so none is kept or made twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, targets: Tensor, head: Any, loss: ChunkedLoss) -> Tensor:
        total = hidden.new_zeros((), dtype=torch.float32)
        context.gradient = torch.empty_like(hidden) if context.needs_input_grad[0] else None
        context.scale = loss.scale
        at_once = LOGIT_ROWS_AT_ONCE[hidden.device.type]
        for start in range(0, len(targets), at_once):
            rows = slice(start, start + at_once)
            gradient = None if context.gradient is None else context.gradient[rows]
            total += loss.of_chunk(hidden[rows], targets[rows], head, gradient)
        return total

    @staticmethod
    def backward(context: Any, of_loss: Tensor) -> tuple[Tensor, None, None, None]:
        gradient, context.gradient = context.gradient, None
        return (gradient.float() * (of_loss * context.scale)).to(gradient.dtype), None, None, None


@contextlib.contextmanager
def giving_some_logits(head: Any, places: Tensor) -> Iterator[None]:
    with head.register_forward_pre_hook(lambda _, inputs: (inputs[0].flatten(0, 1).index_select(0, places)[None],)):
        yield
