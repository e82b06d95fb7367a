"""What the preference objectives share: each example counts once, and has a margin that should be positive."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.objectives.objective import ObjectiveFunction, Step

# While the policy is still the reference, a margin is only rounding, whose sign differs from one split to another.
_TIE = 1e-4


@dataclass(frozen=True)
class Preference(ObjectiveFunction):
    beta: float

    def denominator(self, examples: Step) -> int:
        return len(examples)

    @abstractmethod
    def margins(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        """Return by how much each example's reward lies on the side that the data wants."""

    def summed_rewards(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        margins = self.margins(log_probs, batch)
        return torch.stack([(margins > _TIE).sum().float(), (margins * self._margin_weights(batch)).sum()])

    def _margin_weights(self, batch: MicroBatch) -> Tensor | float:
        return 1.0
