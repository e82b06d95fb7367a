"""Decides which examples make up each step, from the seed and the step alone. That is the project's invariant."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, stream: int) -> NDArray[np.int64]:
    # RandomState's stream is frozen, where Generator's may change with NumPy and break a resume.
    return np.random.RandomState([seed, stream]).permutation(count)


def held_out(count: int, fraction: float, seed: int) -> NDArray[np.int64]:
    """Choose the held-out rows: at least one where any are wanted, and never all."""
    wanted = min(max(1, round(count * fraction)), count - 1) if fraction else 0
    return _shuffled(count, seed, 0)[:wanted]


@dataclass(frozen=True)
class Order:
    count: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.count / self.batch_size)

    def total_steps(self, epochs: float | None, max_steps: int | None) -> int:
        return max_steps or max(1, math.ceil(round(self.steps_per_epoch * (epochs or 1), 6)))

    def examples_of(self, step: int) -> list[int]:
        """Return the indexes of a step's examples. Steps count from 0, and an epoch's last one may be short."""
        epoch, within = divmod(step, self.steps_per_epoch)
        start = within * self.batch_size
        return [int(index) for index in _shuffled(self.count, self.seed, 1 + epoch)[start : start + self.batch_size]]
