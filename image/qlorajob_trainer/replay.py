"""Tells the supervisor which rows a rank is working on, and narrows a failure down by running them again alone."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_supervisor.protocol.records import Position
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.distributed.parallel_model import ParallelModel

_MOST_ROWS = 32
# No row is at fault for these, except the last, after which the GPU can run nothing more.
_NOT_WORTH_A_REPLAY = (MemoryError, torch.OutOfMemoryError, dist.DistError, Diagnosed, torch.AcceleratorError)


class RowTracer:
    """Follows one rank's work. A crash leaves no time to explain, so each pass is announced before it runs."""

    def __init__(self, model: ParallelModel, group: ProcessGroup) -> None:
        self._model, self._group = model, group
        self._position = Position("training")
        self._results: list[tuple[list[Example], Tensor]] = []

    def begin(self, phase: str, step: int | None) -> None:
        self._position = Position(phase, step)
        channel.send(self._position)

    def begin_passes(self, summed_loss: Callable[[Tensor, MicroBatch], Tensor]) -> None:
        """Forget the passes so far. A replay of those to come computes this loss."""
        self._summed_loss = summed_loss
        self._results.clear()

    @contextlib.contextmanager
    def in_pass(self, batch: MicroBatch) -> Iterator[None]:
        """Enter this around a pass. If it raises, each of its examples is run alone to see which do so too."""
        self._announce(batch.examples)
        try:
            yield
        except Exception as error:
            # A sharded model cannot run without the other ranks, and they are still in the pass.
            if len(batch.examples) > 1 and not self._model.is_sharded and not isinstance(error, _NOT_WORTH_A_REPLAY):
                failing = [example for example in batch.examples if self._raises(example, type(error))]
                if 0 < len(failing) < len(batch.examples):
                    self._announce(failing, at_fault=True)
            raise

    def add_result(self, batch: MicroBatch, log_probs: Tensor) -> None:
        self._results.append((batch.examples, log_probs.detach()))

    def end_passes(self) -> None:
        """A GPU reports an error only when the host next waits for it, so from here on any pass may be the cause."""
        self._announce(self._examples())

    def fail_as_diverged(self, problem: str, loss_is_finite: bool) -> NoReturn:
        """Fail on every rank, and name the examples to blame on each, since the first to exit gets the rest stopped."""
        # A kernel may spread one example's NaN over its whole micro-batch, and a faulty GPU may have made it up.
        suspects = self._examples() if loss_is_finite else self._with_a_nan()
        if not self._model.is_sharded:
            culprits = [example for example in suspects if not self._is_finite_alone(example)]
        elif not loss_is_finite:
            culprits = self._without_a_finite_loss(suspects)
        else:  # sharded gradients are exchanged as they are computed, so no example's can be had alone
            raise Diagnosed(Reason.LOSS_DIVERGED, problem)
        culprits = [example for of_a_rank in self._group.gather(culprits) for example in of_a_rank]
        blamed, total = len(culprits), round(self._group.sum(len(self._examples()))[0])
        if not blamed:
            raise Diagnosed(Reason.LOSS_DIVERGED, f"{problem}, though no example gives that when it is run again alone")
        if blamed > total / 2:  # that points to the weights
            raise Diagnosed(Reason.LOSS_DIVERGED, f"{problem}, for {blamed} of {total} examples")
        self._announce(culprits, at_fault=True)
        raise Diagnosed(Reason.LOSS_DIVERGED, problem)

    def _announce(self, examples: Sequence[Example], at_fault: bool | None = None) -> None:
        rows = list(dict.fromkeys(example.location for example in examples))
        channel.send(replace(self._position, rows=rows[:_MOST_ROWS], row_count=len(rows), rows_are_at_fault=at_fault))

    def _examples(self) -> list[Example]:
        return [example for examples, _ in self._results for example in examples]

    def _with_a_nan(self) -> list[Example]:
        if not (examples := self._examples()):
            return []
        counts = [sum(each.supervised_count for each in example.sequences) for example in examples]
        parts = torch.cat([each for _, each in self._results]).split(counts)
        return [example for example, part in zip(examples, parts, strict=True) if not part.isfinite().all()]

    def _raises(self, example: Example, kind: type[Exception]) -> bool:
        try:
            self._is_finite_alone(example)
        except Exception as error:
            return type(error) is kind
        return False

    def _is_finite_alone(self, example: Example) -> bool:
        """Run one example without the other ranks. `grad` runs none of the hooks that would exchange gradients."""
        batch = self._model.unwrapped.collate([example])
        results = [loss := self._summed_loss(self._model.unwrapped(batch=batch), batch)]
        if loss.requires_grad:
            gradients = torch.autograd.grad(loss, [*self._model.weights.values()], allow_unused=True)
            results += [each for each in gradients if each is not None]
        return all(bool(each.isfinite().all()) for each in results)

    def _without_a_finite_loss(self, examples: list[Example]) -> list[Example]:
        """Run each example alone on a sharded model. All ranks must make as many passes, so some are empty."""
        culprits = []
        for index in range(max(self._group.gather(len(examples)))):
            alone = examples[index : index + 1]
            with torch.no_grad():
                log_probs = self._model.module(batch=self._model.unwrapped.collate(alone))
            culprits += [] if log_probs.isfinite().all() else alone
        return culprits
