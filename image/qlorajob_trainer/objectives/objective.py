"""The interface of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, Self

import torch
from torch import Tensor

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example

Score = Callable[[Iterable[Example]], list[float]]
"""Gives the policy's log-probability of each sequence's answer, on all ranks and without a gradient."""


class Step(Protocol):
    """The examples of a step, or of an evaluation. They can be gone through more than once."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Example]: ...


class ObjectiveFunction(ABC):
    """Turns token log-probabilities into a loss.

    A step's loss is the sum over all micro-batches divided by the step's denominator, so no split can change it.
    """

    def scored(self, example: Example) -> Example:
        """Return the example with the tokens supervised whose log-probabilities the loss needs."""
        return example

    def for_step(self, examples: Step, score: Score) -> Self:
        """Return the objective with what it must know of the whole step before the first micro-batch."""
        return self

    @abstractmethod
    def denominator(self, examples: Step) -> int:
        """Return what the summed loss of these examples is divided by."""

    @abstractmethod
    def summed_loss(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        """Return a micro-batch's share of the sum. `log_probs` has one value for each of `batch.targets`."""

    def shares(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        """Return a micro-batch's share of the loss, followed by those of any rewards."""
        return torch.cat([self.summed_loss(log_probs, batch)[None], self.summed_rewards(log_probs, batch)])

    def summed_rewards(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        """Return a micro-batch's shares of the reward accuracy and margin, or nothing if there are no rewards."""
        return log_probs.new_empty(0)
