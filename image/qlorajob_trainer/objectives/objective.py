"""The interface of an objective."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example


class ObjectiveFunction(Protocol):
    """Turns token log-probabilities into a loss.

    A step's loss is the sum over all micro-batches divided by the step's denominator, so no split can change it.
    """

    def denominator(self, examples: Sequence[Example]) -> int:
        """Return what the summed loss of these examples is divided by."""

    def summed_loss(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        """Return a micro-batch's share of the sum. `log_probs` has one value for each of `batch.targets`."""
