"""Supervised fine-tuning: the mean cross-entropy of the supervised tokens."""

from torch import Tensor

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.objectives.objective import ObjectiveFunction, Step


class Sft(ObjectiveFunction):
    def denominator(self, examples: Step) -> int:
        return sum(example.supervised_count for example in examples)

    def summed_loss(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        return -log_probs.sum()
