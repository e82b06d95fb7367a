"""Adds up what a training's attempts have cost, and finds where it was restarted."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from qlorajob.api.report import RecordedAttempt
from qlorajob.reporting import wording


@dataclass(frozen=True)
class Cost:
    """The totals of at least one attempt."""

    attempts: Sequence[RecordedAttempt]

    @property
    def hours(self) -> float:
        return sum(each.seconds for each in self.attempts) / 3600

    @property
    def gpu_hours(self) -> float:
        return sum(map(gpu_hours_of, self.attempts))

    @property
    def used_gpus(self) -> bool:
        return any(each.device == "cuda" for each in self.attempts)

    @property
    def restarts(self) -> list[int]:
        """The steps that the training went on from, after its first start."""
        return self._starts if self.lacks_the_start else self._starts[1:]

    @property
    def steps_redone(self) -> int:
        """The steps that were made after a checkpoint, lost, and made again."""
        trained = [(each.from_step, each.last_step or 0) for each in self.attempts if each.from_step is not None]
        return sum(max(last - start, 0) for (_, last), (start, _) in itertools.pairwise(trained))

    @property
    def lacks_the_start(self) -> bool:
        """Whether the first steps were made by a trainer that recorded no attempts."""
        return self._starts[:1] != [0]

    @property
    def unrecorded(self) -> int:
        """The attempts that ended before they reached the output, which leave gaps in a job's numbers."""
        numbers = [0, *(each.number for each in self.attempts)]
        before = [None, *(each.job for each in self.attempts)]
        return sum(
            max(each.number - 1 - (last if job == each.job and last <= each.number else 0), 0)
            for each, last, job in zip(self.attempts, numbers, before, strict=False)
        )

    @property
    def count(self) -> int:
        return len(self.attempts) + self.unrecorded

    @property
    def is_partial(self) -> bool:
        return self.lacks_the_start or self.unrecorded > 0

    def __str__(self) -> str:
        time = wording.duration(self.hours * 3600)
        figure = f"{wording.amount(self.gpu_hours)} GPU-hours" if self.used_gpus else time
        return f"{'at least ' * self.is_partial}{figure}{', no GPU' * (not self.used_gpus)}"

    @property
    def _starts(self) -> list[int]:
        return [each.from_step for each in self.attempts if each.from_step is not None]


def gpu_hours_of(attempt: RecordedAttempt) -> float:
    return attempt.ranks * attempt.seconds / 3600 if attempt.device == "cuda" else 0.0
