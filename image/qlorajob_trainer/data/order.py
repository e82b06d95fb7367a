"""Decides which examples make up each step, from the seed and the step alone. That is the project's invariant."""

import functools
import math
from collections.abc import Sequence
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
        return [int(index) for index in self._epoch(epoch)[start : start + self.batch_size]]

    def times_drawn(self, steps: int, examples: int) -> NDArray[np.int64]:
        """Count how often each of the data's examples is in the first steps."""
        epochs, within = divmod(steps, self.steps_per_epoch)
        times = np.bincount(self._epoch(epochs)[: within * self.batch_size], minlength=examples)
        return sum((np.bincount(self._epoch(epoch), minlength=examples) for epoch in range(epochs)), times)

    def _epoch(self, epoch: int) -> NDArray[np.int64]:
        return _shuffled(self.count, self.seed, 1 + epoch)


@dataclass(frozen=True)
class MixedOrder(Order):
    """An order over several sources, whose examples lie one source after the other."""

    sizes: tuple[int, ...]
    quotas: tuple[int, ...]
    """How many examples of an epoch each source gives."""

    def _epoch(self, epoch: int) -> NDArray[np.int64]:
        return _interleaved(self, epoch)


def of(sizes: Sequence[int], weights: Sequence[float | None], batch_size: int, seed: int) -> Order:
    """Return the order over sources with these numbers of examples. An epoch has as many as they have together."""
    if len(sizes) == 1:
        return Order(sizes[0], batch_size, seed)
    settled = weights_of(sizes, weights)
    quotas = tuple(max(1, round(sum(sizes) * weight / sum(settled))) for weight in settled)
    return MixedOrder(sum(quotas), batch_size, seed, tuple(sizes), quotas)


def weights_of(sizes: Sequence[int], weights: Sequence[float | None]) -> list[float]:
    """Give each source that has no weight its number of examples for one."""
    return [weight or size for weight, size in zip(weights, sizes, strict=True)]


def predecessors(count: int, seed: int) -> NDArray[np.int64]:
    """Return the example that comes before each in the first epoch. The last one comes before the first."""
    shuffled = _shuffled(count, seed, 1)
    return np.roll(shuffled, 1)[np.argsort(shuffled)]


@functools.lru_cache(maxsize=2)
def _interleaved(order: MixedOrder, epoch: int) -> NDArray[np.int64]:
    """Spread each source evenly over the epoch. A source repeats no example before it has given all the others."""
    indexes, places = [], []
    for source, (size, quota) in enumerate(zip(order.sizes, order.quotas, strict=True)):
        first, skipped = divmod(epoch * quota, size)
        rounds = range(first, first + math.ceil((skipped + quota) / size))
        drawn = np.concatenate([np.random.RandomState([order.seed, source, at, 1]).permutation(size) for at in rounds])
        indexes.append(sum(order.sizes[:source]) + drawn[skipped : skipped + quota])
        places.append((np.arange(quota) + 0.5) / quota)
    return np.concatenate(indexes)[np.argsort(np.concatenate(places), kind="stable")]
