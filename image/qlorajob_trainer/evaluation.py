"""Measures the loss on examples that are not trained on."""

import math
from collections.abc import Callable, Sequence

import torch

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.examples import Examples
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.distributed.parallel_model import ParallelModel
from qlorajob_trainer.objectives.objective import Objective

_EXAMPLES_PER_RANK_AT_ONCE = 128


def mean_loss(
    model: ParallelModel,
    objective: Objective,
    examples: Examples,
    micro_batches: Callable[[Sequence[Example]], list[MicroBatch]],
    group: ProcessGroup,
) -> float | None:
    """Return the objective's loss over all the examples, or None if there are none. All ranks must call it."""
    if not len(examples):
        return None
    at_once, total, denominator = _EXAMPLES_PER_RANK_AT_ONCE * group.world_size, 0.0, 0
    model.module.eval()
    with torch.no_grad():
        for start in range(0, len(examples), at_once):
            some = [examples[index] for index in range(start, min(start + at_once, len(examples)))]
            denominator += objective.denominator(some)
            total += float(sum(objective.summed_loss(model.module(batch=each), each) for each in micro_batches(some)))
    model.module.train()
    loss = group.sum(total)[0] / denominator
    if not math.isfinite(loss):
        raise Diagnosed(Reason.LOSS_DIVERGED, f"the held-out loss is {loss}")
    return loss
