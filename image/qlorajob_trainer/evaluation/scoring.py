"""Runs examples through the model without gradients. All ranks make each call, and all get the whole result."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qlorajob_supervisor.protocol import channel
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.distributed.parallel_model import ParallelModel
from qlorajob_trainer.objectives.objective import ObjectiveFunction, Step
from qlorajob_trainer.objectives.sft import Sft
from qlorajob_trainer.replay import RowTracer

_AT_ONCE_PER_RANK = 128


class StopRequested(Exception):
    """The ranks have agreed to break off, as a pod was asked to stop."""


class Measure(NamedTuple):
    sums: list[float]
    """The summed loss, and any summed reward accuracy and margin."""
    denominator: int

    @property
    def loss(self) -> float:
        return self.sums[0] / self.denominator


class Scorer:
    def __init__(
        self, model: ParallelModel, group: ProcessGroup, micro_batches: Callable[[Sequence[Example]], list[MicroBatch]]
    ) -> None:
        """`micro_batches` gives this rank's part of some examples, on its device."""
        self.model, self.group, self.micro_batches = model, group, micro_batches
        self.tracer = RowTracer(model, group)
        self.at_once = _AT_ONCE_PER_RANK * group.world_size

    def measure(self, examples: Step, objective: ObjectiveFunction, may_stop: bool = False) -> Measure:
        """Compute the loss of the examples as one step. If it `may_stop`, a request to stop raises `StopRequested`."""
        objective, by_chunk = objective.for_step(examples, self.log_probs), []
        for some in self._chunks(map(objective.scored, examples)):
            shares = [objective.shares(log_probs, batch) for batch, log_probs in self._passes(some, objective)]
            stops, *sums = self.group.sum(may_stop and channel.stop_requested(), *torch.stack(shares).sum(0).tolist())
            self._require_finite(sums[0], "the held-out loss")
            if stops:
                raise StopRequested
            by_chunk.append(sums)
        return Measure(np.sum(by_chunk, 0).tolist(), objective.denominator(examples))

    def log_probs(self, examples: Iterable[Example]) -> list[float]:
        """Return the log-probability of each sequence's supervised tokens."""
        found = []
        for some in self._chunks(examples):
            own = np.zeros((len(some), len(some[0].sequences)))
            for batch, log_probs in self._passes(some, Sft()):
                own[list(batch.indexes)] = batch.sums(log_probs).view(-1, own.shape[1]).cpu().numpy()
            sums = self.group.sum(*own.flatten())
            self._require_finite(sum(sums), "an answer's log-probability")
            found += sums
        return found

    def next_tokens(self, examples: Sequence[Example]) -> list[int]:
        """Return the likeliest token in the place of each example's last supervised one."""
        own = [0] * len(examples)
        with self._without_gradients():
            for batch in self.micro_batches(examples):
                likeliest = batch.by_sequence(self.model.module(batch=batch, likeliest=True))
                for index, tokens in zip(batch.indexes, likeliest, strict=True):
                    own[index] = int(tokens[-1])
        return [*map(round, self.group.sum(*own))]

    def _chunks(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        rest = iter(examples)
        while some := list(itertools.islice(rest, self.at_once)):
            yield some

    def _passes(self, examples: list[Example], objective: ObjectiveFunction) -> list[tuple[MicroBatch, Tensor]]:
        results = []
        self.tracer.begin_passes(objective.summed_loss)
        with self._without_gradients():
            for batch in self.micro_batches(examples):
                with self.tracer.in_pass(batch):
                    results.append((batch, self.model.module(batch=batch)))
                self.tracer.add_result(*results[-1])
        return results

    def _require_finite(self, value: float, what: str) -> None:
        if not math.isfinite(value):
            with self._without_gradients():
                self.tracer.fail_as_diverged(f"{what} is {value}", loss_is_finite=False)

    @contextlib.contextmanager
    def _without_gradients(self) -> Iterator[None]:
        self.model.module.eval()
        with torch.no_grad():
            yield
        self.model.module.train()
