"""Fits the passes to the memory that this pod really has, and to the fast paths that the model really takes."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.sizing import fitting, memory
from qlorajob.sizing.shape import ModelShape, UnknownShape
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import model
from qlorajob_trainer.base_model import BaseModel
from qlorajob_trainer.data.examples import Data
from qlorajob_trainer.ranks import Ranks

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The estimate can be this far off, and a job that might fit must get its try.
_REFUSED_BEYOND = 1.2


@dataclass(frozen=True)
class Sizes:
    micro_batch_size: int
    checkpointed_layers: int | None
    """None for all."""
    uncheckpointed_layers: int | None
    """None if the model's layers cannot be counted."""
    dequantised_layers: int = 0
    estimated_bytes: int | None = None


class Sizing:
    def __init__(self, plan: Plan, base: BaseModel, width: int, data: Data, ranks: Ranks) -> None:
        """Measures the free memory, so it is made before the weights are loaded."""
        stored = plan.quantization.model_copy(update={"bits": model.bits(plan, base)})
        self._plan, self._width, self._ranks = plan.model_copy(update={"quantization": stored}), width, ranks
        self._available = min(ranks.gather(_available_bytes(ranks)))
        lengths = np.concatenate([data.train.lengths, data.held_out.lengths])
        self.longest: list[int] = np.sort(lengths)[::-1][: plan.training.batch_size].tolist()
        self._shape: ModelShape | None = None
        try:
            self._shape = ModelShape.of(base.config.to_dict())
        except UnknownShape as error:
            print(f"qlorajob: the memory cannot be estimated, as {error}")

    def require_room(self) -> None:
        """Refuse a job that cannot fit even with the fast paths that it can hope for."""
        if (shape := self._shape) is None:
            return
        work = memory.Workload(shape, self._plan, self._width, memory.Paths.expected(shape, self._plan, self._width))
        least = memory.estimate(work, self.longest[:1], shape.layers).peak
        if least > self._available * _REFUSED_BEYOND:
            needs = f"at least {least / 2**30:.1f} GiB for its longest example of {self.longest[0]} tokens"
            reason = Reason.GPU_OUT_OF_MEMORY if self._plan.device == "cuda" else Reason.HOST_OUT_OF_MEMORY
            message = f"a rank needs {needs}, and has {self._available / 2**30:.1f} GiB; see qlorajob plan"
            raise Diagnosed(reason, message)

    def choose(self, paths: memory.Paths) -> Sizes:
        training = self._plan.training
        if (shape := self._shape) is None:
            size = training.micro_batch_size or 1
            return Sizes(size, 0, None) if training.gradient_checkpointing == "never" else Sizes(size, None, 0)
        fit = fitting.choose(memory.Workload(shape, self._plan, self._width, paths), self.longest, self._available)
        if self._ranks.leads:
            layers = f"{fit.checkpointed_layers} of {shape.layers} layers checkpointed"
            layers += f", {fit.dequantised_layers} kept dequantised" if fit.dequantised_layers else ""
            use = f"about {fit.estimate.peak / 2**30:.1f} of {self._available / 2**30:.1f} GiB"
            print(f"qlorajob: micro-batch {fit.micro_batch_size}, {layers}: {use}")
            if shape.needs_own_pass(self.longest[0]):
                cause = f"one of over {shape.short_rope_length} tokens would change the others' rotary frequencies"
                print(f"qlorajob: each example has a pass of its own, as {cause}")
        uncheckpointed = shape.layers - fit.checkpointed_layers
        checkpointed = fit.checkpointed_layers if uncheckpointed else None
        return Sizes(fit.micro_batch_size, checkpointed, uncheckpointed, fit.dequantised_layers, fit.estimate.peak)


def _available_bytes(ranks: Ranks) -> int:
    """With what this process holds already, which the estimate includes."""
    if ranks.device.type == "cuda":
        return int(torch.cuda.mem_get_info(ranks.device)[0]) + memory.RUNTIME_BYTES["cuda"]
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits)) // ranks.ranks_per_pod
