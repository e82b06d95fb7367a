"""Computes the supervised tokens' log-probabilities a chunk at a time. Whole logits can outweigh all activations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qlorajob.sizing.memory import LOGIT_ROWS_AT_ONCE
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.models.patches import Unsuitable

CrossEntropy = Callable[[Tensor, Tensor, float | None, bool], Tensor]
"""Takes logits, targets and the soft cap, and returns each row's loss. If asked, the gradient replaces the logits."""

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
    return (sums.log() - of_wanted)[:, 0]


@dataclass(frozen=True)
class ChunkedHead:
    """A frozen head whose logits the model turns into `cap * tanh(scale * logits / cap)`."""

    scale: float = 1.0
    cap: float | None = None
    cross_entropy: CrossEntropy = cross_entropy

    @classmethod
    def of(cls, model: Any, run: Callable[[], Tensor]) -> "ChunkedHead":
        """Find the scale and the cap by what the model does to known logits. `run` returns the logits of a pass.

        Each family has its own names for them, and some multiply by the number that others divide by.
        """
        head = model.get_output_embeddings()
        if type(head) is not torch.nn.Linear or any(weight.requires_grad for weight in head.parameters()):
            raise Unsuitable("the model's head is trained, or is no plain linear layer")
        known = torch.linspace(-300, 300, head.out_features, device=head.weight.device)
        known[0], known[1] = _TINY, _HUGE
        with head.register_forward_hook(lambda *_: known.clone()[None, None]), torch.no_grad():
            found = run().flatten().float()
        scale = found[0].item() / _TINY
        cap = found[1].item() if found[1].item() < scale * _HUGE / 2 else None
        expected = cap * torch.tanh(known * scale / cap) if cap else known * scale
        if found.shape != known.shape or not torch.allclose(found, expected, rtol=1e-4, atol=0):
            raise Unsuitable("the model does more to its logits than scale and cap them")
        return cls(1.0 if abs(scale - 1) < 1e-6 else scale, cap)

    def log_probs(self, head: Any, batch: MicroBatch, run: Callable[[], object]) -> Tensor:
        """Call `run`, a forward pass of the model, and take the hidden states that it gives its head.

        The head itself gets no rows. The chunks are computed within its call, while ZeRO-3 has its weight gathered.
        """
        found: list[Tensor] = []

        def take_hidden_states(_: Any, inputs: tuple[Tensor]) -> Tensor:
            found.append(supervised_rows(inputs[0], batch))
            return inputs[0].detach()[:, :0]

        def compute(*_: Any) -> None:
            found.append(_Chunks.apply(found.pop(), batch.targets, head, self))

        with (
            head.register_forward_pre_hook(take_hidden_states, prepend=True),
            head.register_forward_hook(compute, prepend=True),  # both come before DeepSpeed's hooks
        ):
            run()
        (log_probs,) = found
        return log_probs

    def of_chunk(self, hidden: Tensor, targets: Tensor, head: Any, gradient: Tensor | None) -> Tensor:
        """Return a chunk's losses and fill `gradient` in. Its logits are freed on return, before the next are made."""
        logits = torch.nn.functional.linear(hidden.to(head.weight.dtype), head.weight, head.bias)
        if self.scale != 1:
            logits *= self.scale
        loss = self.cross_entropy(logits, targets, self.cap, gradient is not None)
        if gradient is not None:
            gradient.copy_(logits @ head.weight)
        return loss


class _Chunks(torch.autograd.Function):
    """Works out each row's gradient while its chunk's logits are at hand, so that none is kept or made twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, targets: Tensor, head: Any, chunked: ChunkedHead) -> Tensor:
        losses = hidden.new_empty(len(targets), dtype=torch.float32)
        context.gradient = torch.empty_like(hidden) if context.needs_input_grad[0] else None
        context.scale = chunked.scale
        at_once = LOGIT_ROWS_AT_ONCE[hidden.device.type]
        for start in range(0, len(targets), at_once):
            rows = slice(start, start + at_once)
            gradient = None if context.gradient is None else context.gradient[rows]
            losses[rows] = chunked.of_chunk(hidden[rows], targets[rows], head, gradient)
        return losses.neg_()

    @staticmethod
    def backward(context: Any, of_log_probs: Tensor) -> tuple[Tensor, None, None, None]:
        gradient, context.gradient = context.gradient, None
        return (gradient.float() * (of_log_probs[:, None] * -context.scale)).to(gradient.dtype), None, None, None


def supervised_rows(states: Tensor, batch: MicroBatch) -> Tensor:
    return states.flatten(0, 1).index_select(0, batch.positions)
