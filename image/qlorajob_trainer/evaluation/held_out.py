"""Measures the objective on the held-out rows."""

import numpy as np

from qlorajob.api.report import EvaluationResult
from qlorajob_trainer.data.examples import Data
from qlorajob_trainer.evaluation.scoring import Scorer
from qlorajob_trainer.objectives.objective import ObjectiveFunction


def evaluate(
    scorer: Scorer, data: Data, objective: ObjectiveFunction, step: int, may_stop: bool = False
) -> EvaluationResult:
    """Measure each source's held-out rows, and pool them. `step` is the last one that was made."""
    scorer.tracer.begin("evaluation", step or None)
    held_out, sources = data.held_out, data.summary.sources
    measures = {
        sources[source].field: scorer.measure(held_out.where(held_out.sources == source), objective, may_stop)
        for source in np.unique(held_out.sources)
    }
    sums = np.sum([each.sums for each in measures.values()], 0)
    loss, *rewards = (sums / sum(each.denominator for each in measures.values())).tolist()
    accuracy, margin = rewards or (None, None)
    losses = {field: each.loss for field, each in measures.items()}
    return EvaluationResult(step=step, loss=loss, reward_accuracy=accuracy, reward_margin=margin, source_losses=losses)
