"""How a step's examples are split into this rank's passes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from accelerate.utils import send_to_device

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import order
from qlorajob_trainer.data.examples import Examples
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.forward import layouts
from qlorajob_trainer.forward.layouts import Batch
from qlorajob_trainer.forward.objective import Objective
from qlorajob_trainer.ranks import Ranks


@dataclass(frozen=True)
class Splitter:
    ranks: Ranks
    micro_batch_size: int
    objective: Objective

    def passes_needed(self, count: int) -> int:
        return order.passes_needed(count, self.ranks.world_size, self.micro_batch_size)

    def split(self, examples: Sequence[Example], passes: int) -> list[Batch]:
        size, lengths = self.micro_batch_size, [len(example.tokens) for example in examples]
        own = order.shares(lengths, self.ranks.world_size, room=passes * size)[self.ranks.rank]
        if (
            self.objective.layout is layouts.packed
        ):  # even passes need the least memory, and like lengths the least padding
            groups = [own[start::passes] for start in range(passes)]
        else:
            groups = [own[start * size : (start + 1) * size] for start in range(passes)]
        return [self.objective.collate([examples[index] for index in group]) for group in groups]


class Passes(torch.utils.data.Dataset):
    """Every pass of the whole run, so that resuming is a matter of where to start."""

    def __init__(self, examples: Examples, steps: order.Order, total_steps: int, splitter: Splitter) -> None:
        self._examples, self._order = examples, steps
        self.total_steps, self.splitter = total_steps, splitter
        self.per_step = splitter.passes_needed(min(steps.batch_size, steps.count))
        self._step, self._batches = -1, list[Batch]()

    def __len__(self) -> int:
        return self.total_steps * self.per_step

    def __getitem__(self, index: int) -> Batch:
        step, within = divmod(index, self.per_step)
        if step != self._step:
            examples = self.examples_of(step)
            count = {"supervised_in_step": sum(example.supervised_count for example in examples)}
            self._step, self._batches = step, [batch | count for batch in self.splitter.split(examples, self.per_step)]
        return self._batches[within]

    def examples_of(self, step: int) -> list[Example]:
        return [self._examples[index] for index in self._order.examples_of(step)]


def held_out_loss(examples: Examples, splitter: Splitter) -> float | None:
    if not len(examples):
        return None
    ranks, objective = splitter.ranks, splitter.objective
    at_once = ranks.world_size * splitter.micro_batch_size * 16
    objective.model.eval()
    total, count = 0.0, 0
    with torch.no_grad():
        for start in range(0, len(examples), at_once):
            some = [examples[index] for index in range(start, min(start + at_once, len(examples)))]
            count += sum(example.supervised_count for example in some)
            for batch in splitter.split(some, splitter.passes_needed(len(some))):
                total += objective.summed_loss(objective.model, send_to_device(batch, ranks.device)).item()
    loss = ranks.total(total)[0] / count
    if not math.isfinite(loss):
        raise Diagnosed(Reason.LOSS_DIVERGED, f"the held-out loss is {loss}")
    return loss
