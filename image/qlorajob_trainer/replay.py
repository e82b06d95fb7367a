"""Tells the supervisor which rows a rank is working on, and narrows a failure down to those that cause it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.distributed as dist

from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import Position
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example

_MOST_ROWS = 32
# No row is at fault for these, except the last, after which the GPU can run nothing more.
_NOT_WORTH_A_REPLAY = (MemoryError, torch.OutOfMemoryError, dist.DistError, channel.Diagnosed, torch.AcceleratorError)


@dataclass(frozen=True)
class Pass:
    """A micro-batch, and the log-probabilities that the model gave for it."""

    batch: MicroBatch
    log_probs: torch.Tensor

    def not_finite(self) -> list[Example]:
        examples = self.batch.examples
        parts = self.log_probs.split([example.supervised_count for example in examples]) if examples else ()
        return [example for example, part in zip(examples, parts, strict=True) if not part.isfinite().all()]


class RowTracer:
    """Follows one rank's work. A crash leaves no time to explain, so each pass is announced before it runs."""

    def __init__(self, run_alone: Callable[[Example], object] | None) -> None:
        """`run_alone` runs a pass of one example. It is None if that needs the other ranks, which wait elsewhere."""
        self._run_alone = run_alone
        self._position = Position("training")

    def begin(self, phase: str, step: int | None = None) -> None:
        self._position = Position(phase, step)
        channel.send(self._position)

    def working_on(self, examples: Sequence[Example], at_fault: bool | None = None) -> None:
        rows = list(dict.fromkeys(example.location for example in examples))
        channel.send(replace(self._position, rows=rows[:_MOST_ROWS], row_count=len(rows), rows_are_at_fault=at_fault))

    @contextlib.contextmanager
    def in_pass(self, batch: MicroBatch) -> Iterator[None]:
        """Enter this around a pass. If it raises, each of its examples is run alone to see which do so too."""
        self.working_on(batch.examples)
        try:
            yield
        except Exception as error:
            if len(batch.examples) > 1 and not isinstance(error, _NOT_WORTH_A_REPLAY):
                failing = [example for example in batch.examples if self._raises(example, type(error))]
                if 0 < len(failing) < len(batch.examples):
                    self.working_on(failing, at_fault=True)
            raise

    def _raises(self, example: Example, kind: type[Exception]) -> bool:
        try:
            if self._run_alone:
                self._run_alone(example)
        except Exception as error:
            return type(error) is kind
        return False
