"""Fits the micro-batches to the memory that this pod really has, and to the fast paths that the model really takes."""

import contextlib
import dataclasses
import sys
from pathlib import Path

import psutil
import torch

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.sizing import fitting, memory, placement
from qlorajob.sizing.config import UnknownShape
from qlorajob.sizing.passes import PassSizes
from qlorajob.sizing.shape import ModelShape, short_rope_length
from qlorajob.sizing.weights import Weights
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.examples import Data
from qlorajob_trainer.data.micro_batches import BatchSplitter
from qlorajob_trainer.data.order import Order
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models import loading
from qlorajob_trainer.models.base_model import ModelInfo

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The estimate can be this far off, and a job that might fit must get its try.
_REFUSED_BEYOND = 1.2
_SAMPLED_EXAMPLES = 20_000


class MemoryBudget:
    def __init__(
        self,
        plan: Plan,
        base: ModelInfo,
        weights: Weights,
        dtype_bytes: int,
        data: Data,
        order: Order,
        group: ProcessGroup,
    ):
        """Measure the free memory, which must be done before the weights are loaded, and settle the strategy."""
        held = plan.model_copy(update={"quantization": loading.settings_of(plan, base)})
        self._available = min(group.gather(_available_bytes(group)))
        self.short_rope_length = short_rope_length(base.config.get_text_config().to_dict())
        lengths = data.train.sequence_lengths
        steps = min(order.steps_per_epoch, _SAMPLED_EXAMPLES // order.batch_size + 1)
        self._first_steps = [lengths[order.examples_of(step)].tolist() for step in range(steps)]
        self.longest = data.longest_sequence * plan.objective.sequences
        """The tokens of the largest example, with the padding that a pair may need."""
        self._work: memory.Workload | None = None
        self.fewest_pods: int | None = None
        try:
            shape = ModelShape.of(base.config.to_dict(), weights)
        except UnknownShape as error:
            print(f"qlorajob: the memory cannot be estimated, as {error}")
            self._plan = placement.options(held, group.ranks_per_pod)[-1 if plan.strategy == "fsdp" else 0]
        else:
            hoped_for = memory.Workload(shape, held, dtype_bytes, memory.Paths.expected(shape, held, dtype_bytes))
            self._work = placement.choose(hoped_for, group.ranks_per_pod, self.longest, self._available)
            self._plan = self._work.plan
            self.fewest_pods = placement.fewest_pods(hoped_for, group.ranks_per_pod, self.longest, self._available)
        self.plan = self._plan.model_copy(update={"quantization": plan.quantization})
        """The plan with its strategy settled."""

    def require_room(self) -> None:
        """Refuse a job that cannot fit even with the fast paths that it can hope for."""
        if (work := self._work) is None:
            return
        least = memory.estimate(work, self.longest, self.longest, work.shape.layers).peak
        if least > self._available * _REFUSED_BEYOND:
            needs = f"at least {least / 2**30:.1f} GiB for its longest example of {self.longest} tokens"
            reason = Reason.GPU_OUT_OF_MEMORY if self._plan.device == "cuda" else Reason.HOST_OUT_OF_MEMORY
            message = f"a rank needs {needs}, and has {self._available / 2**30:.1f} GiB; see qlorajob plan"
            raise Diagnosed(reason, message)

    def choose(self, paths: memory.Paths) -> tuple[PassSizes, BatchSplitter]:
        plan, examples = self._plan, fitting.most_examples(self._plan)
        unlimited = BatchSplitter(plan.world_size, sys.maxsize, examples, paths.packed, self.short_rope_length)
        wanted = max(map(unlimited.largest_micro_batch, self._first_steps))
        if self._work:
            work = dataclasses.replace(self._work, paths=paths)
            sizes = PassSizes.fitted(work, wanted, self.longest, self._available)
        else:
            sizes = PassSizes.cautious(plan, wanted, self.longest)
        return sizes, dataclasses.replace(unlimited, max_tokens=sizes.tokens)


def _available_bytes(group: ProcessGroup) -> int:
    """Measure a rank's memory, with what its process holds already, which the estimate includes."""
    if group.device.type == "cuda":
        return int(torch.cuda.mem_get_info(group.device)[0]) + memory.RUNTIME_BYTES["cuda"]
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits)) // group.ranks_per_pod
