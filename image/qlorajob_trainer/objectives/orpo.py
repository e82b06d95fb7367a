"""Odds ratio preference optimisation (Hong et al., 2024): learn the chosen text, and raise its relative odds."""

import dataclasses
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.objectives.objective import Score, Step
from qlorajob_trainer.objectives.preference import Preference

_ALMOST_CERTAIN = -1e-7  # a certain answer has infinite odds


@dataclasses.dataclass(frozen=True)
class Orpo(Preference):
    learns_prompts: bool
    """As in TRL, the cross-entropy covers the prompt too, unless an encoder reads that."""
    chosen_tokens: float = 1.0
    """The step's mean number of tokens under the cross-entropy, which is a mean over tokens and not over pairs."""

    def scored(self, example: Example) -> Example:
        if not self.learns_prompts or example.images:  # an image's tokens are no text to predict
            return example
        supervised = example.supervised.copy()
        supervised[1 : example.answer_start] = True
        return dataclasses.replace(example, supervised=supervised, learnt_prompt=example.answer_start - 1)

    def for_step(self, examples: Step, score: Score) -> Self:
        tokens = sum(self.scored(each).supervised_count for each in examples)
        return dataclasses.replace(self, chosen_tokens=tokens / len(examples))

    def margins(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        chosen, rejected = _answer_means(log_probs, batch).T
        return self.beta * (chosen - rejected)

    def summed_loss(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        means = _answer_means(log_probs, batch)
        chosen, rejected = (means - torch.log(-torch.expm1(means.clamp(max=_ALMOST_CERTAIN)))).T
        cross_entropy = -batch.sums(log_probs)[::2].sum() / self.chosen_tokens
        return cross_entropy - self.beta * logsigmoid(chosen - rejected).sum()


def _answer_means(log_probs: Tensor, batch: MicroBatch) -> Tensor:
    """Return a row for each pair, with the mean log-probability of each answer's tokens."""
    parts = zip(batch.by_sequence(log_probs), batch.sequences, strict=True)
    means = [part[sequence.learnt_prompt :].mean() for part, sequence in parts]
    return (torch.stack(means) if means else log_probs).view(-1, 2)
