"""Supervised fine-tuning: the mean cross-entropy of the supervised tokens."""

from collections.abc import Sequence

from torch import Tensor

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example


class Sft:
    def denominator(self, examples: Sequence[Example]) -> int:
        return sum(example.supervised_count for example in examples)

    def summed_loss(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        return -log_probs.sum()
