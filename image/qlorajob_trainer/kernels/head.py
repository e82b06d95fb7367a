"""Computes the supervised tokens' log-probabilities a chunk at a time. Whole logits can outweigh all activations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from qlorajob.sizing.memory import LOGIT_ROWS_AT_ONCE
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.models import token_rows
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
    """A head that is frozen but for single rows, whose logits become `cap * tanh(scale * logits / cap)`."""

    scale: float = 1.0
    cap: float | None = None
    cross_entropy: CrossEntropy = cross_entropy

    @classmethod
    def of(cls, model: Any, run: Callable[[], Tensor]) -> "ChunkedHead":
        """Find the scale and the cap by what the model does to known logits. `run` returns the logits of a pass.

        Each family has its own names for them, and some multiply by the number that others divide by.
        """
        frozen = token_rows.frozen_part(head := model.get_output_embeddings())
        if type(frozen) is not torch.nn.Linear or any(weight.requires_grad for weight in frozen.parameters()):
            raise Unsuitable("the model's head is trained, or is no plain linear layer")
        known = torch.linspace(-300, 300, frozen.out_features, device=frozen.weight.device)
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
        frozen, found = token_rows.frozen_part(head), list[Any]()

        def take_hidden_states(_: Any, inputs: tuple[Tensor]) -> Tensor:
            hidden = supervised_rows(inputs[0], batch)
            found.append((hidden, *(token_rows.trained_logits(head, hidden) or (None, None))))
            return inputs[0].detach()[:, :0]

        def compute(*_: Any) -> None:
            found.append(_Chunks.apply(*found.pop(), batch.targets, frozen, self))

        with (
            head.register_forward_pre_hook(take_hidden_states, prepend=True),
            frozen.register_forward_hook(compute, prepend=True),  # both come before DeepSpeed's hooks
        ):
            run()
        (log_probs,) = found
        return cast(Tensor, log_probs)


class _Chunks(torch.autograd.Function):
    """Works out each row's gradient while its chunk's logits are at hand, so that none is kept or made twice."""

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        tokens: Tensor | None,
        trained: Tensor | None,
        targets: Tensor,
        head: Any,
        chunked: ChunkedHead,
    ) -> Tensor:
        """`trained` has the logits of the `tokens` whose rows are trained. They take the place of the head's own."""
        losses = hidden.new_empty(len(targets), dtype=torch.float32)
        with_gradient = any(context.needs_input_grad)
        of_hidden = torch.empty_like(hidden) if with_gradient else None
        of_trained = torch.empty_like(trained) if with_gradient and trained is not None else None

        def compute(rows: slice) -> None:
            """A chunk's logits are freed on return, before the next are made."""
            logits = torch.nn.functional.linear(hidden[rows].to(head.weight.dtype), head.weight, head.bias)
            if trained is not None:
                logits[:, tokens] = trained[rows].to(logits.dtype)
            if chunked.scale != 1:
                logits *= chunked.scale
            losses[rows] = chunked.cross_entropy(logits, targets[rows], chunked.cap, with_gradient)
            if of_trained is not None:
                of_trained[rows] = logits[:, tokens]
                logits.index_fill_(1, tokens, 0)
            if of_hidden is not None:
                of_hidden[rows] = logits @ head.weight

        at_once = LOGIT_ROWS_AT_ONCE[hidden.device.type]
        for start in range(0, len(targets), at_once):
            compute(slice(start, start + at_once))
        context.gradients, context.scale = (of_hidden, of_trained), chunked.scale
        return losses.neg_()

    @staticmethod
    def backward(context: Any, of_log_probs: Tensor) -> tuple[Tensor | None, ...]:
        gradients, context.gradients = context.gradients, None
        factors = of_log_probs[:, None] * -context.scale
        of_hidden, of_trained = (
            None if each is None else (each.float() * factors).to(each.dtype) for each in gradients
        )
        return of_hidden, None, of_trained, None, None, None


def supervised_rows(states: Tensor, batch: MicroBatch) -> Tensor:
    return states.flatten(0, 1).index_select(0, batch.positions)
