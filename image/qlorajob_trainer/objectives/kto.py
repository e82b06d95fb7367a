"""Kahneman-Tversky optimisation (Ethayarajh et al., 2024): move each answer to its label's side of a baseline."""

import dataclasses
from typing import Self

import torch
from torch import Tensor

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.objectives.objective import Score, Step
from qlorajob_trainer.objectives.preference import Preference


@dataclasses.dataclass(frozen=True)
class Kto(Preference):
    desirable_weight: float
    undesirable_weight: float
    kl: float = 0.0
    """The baseline: the policy's divergence from the reference, estimated on the whole step's mismatched answers."""
    desirable_share: float = 0.5

    def for_step(self, examples: Step, score: Score) -> Self:
        policy = sum(score(each.mismatched for each in examples if each.mismatched))
        kl = (policy - sum(each.reference[1] for each in examples)) / len(examples)
        share = sum(each.is_desirable for each in examples) / len(examples)
        return dataclasses.replace(self, kl=max(kl, 0.0), desirable_share=share)

    def margins(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        above = self.beta * (batch.sums(log_probs) - batch.references[:, 0] - self.kl)
        return torch.where(batch.desirable, above, -above)

    def summed_loss(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        weights = torch.where(batch.desirable, self.desirable_weight, self.undesirable_weight)
        return (weights * torch.sigmoid(-self.margins(log_probs, batch))).sum()

    def _margin_weights(self, batch: MicroBatch) -> Tensor:
        """Make the step's margin the desirable answers' mean reward less the undesirable ones'."""
        return 1 / torch.where(batch.desirable, self.desirable_share, 1 - self.desirable_share)
