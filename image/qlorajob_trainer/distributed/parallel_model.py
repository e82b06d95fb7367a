"""The interface that the training loop has to every strategy."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from accelerate import Accelerator


@dataclass(frozen=True)
class TrainingState:
    """The adapter and the optimizer's state, unsharded, so that they load under any strategy and number of ranks."""

    weights: dict[str, torch.Tensor]
    moments: dict[str, dict[str, Any]]
    """The optimizer's state for each of those weights."""
    scheduled_steps: int
    loss_scale: float | None


class ParallelModel(ABC):
    """A module and its optimizer, prepared for a strategy. All ranks must make the same calls."""

    def __init__(self, module: Any, accelerator: Accelerator) -> None:
        """`module` runs a pass of its `model`, and says if a pass `may_skip_weights`. A strategy wraps it."""
        self.module, self.accelerator = module, accelerator
        self.optimizer: Any
        self.weights = {name: weight for name, weight in module.model.named_parameters() if weight.requires_grad}
        self.unwrapped = module
        self.is_sharded = False
        """Whether even a pass of the unwrapped module needs the other ranks."""
        self.timed_modules: list[Any] = [module]
        """Modules whose forward passes run no collective, and so show how fast this rank computes."""
        self.scheduled_steps = 0
        """The position in the learning-rate schedule: the steps made, less those that fp16 has skipped."""

    @contextlib.contextmanager
    def accumulating(self, is_last: bool) -> Iterator[None]:
        """Enter this around each of a step's passes. The ranks exchange their gradients in the last."""
        self.accelerator.sync_gradients = is_last
        with contextlib.nullcontext() if is_last else self.accelerator.no_sync(self.module):
            yield

    def clip_gradients(self, max_norm: float) -> float:
        """Clip a step's gradients and return their norm. DeepSpeed has clipped and stepped by now."""
        norm = self.accelerator.clip_grad_norm_(self.weights.values(), max_norm)
        return math.inf if norm is None else float(norm)

    @property
    def loss_scale(self) -> float | None:
        return self.accelerator.scaler.get_scale() if self.accelerator.scaler else None

    def _restore(self, state: TrainingState, optimizer: Any, moments: dict[Any, dict[str, Any]]) -> None:
        """Restore an optimizer of torch's kind, given the moments of each weight that it holds."""
        self.scheduled_steps = state.scheduled_steps
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        numbered = {index: moments[weight] for index, weight in enumerate(weights) if weight in moments}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": numbered})
        if (scaler := self.accelerator.scaler) and state.loss_scale:
            scaler.load_state_dict(scaler.state_dict() | {"scale": state.loss_scale})

    def assign(self, weights: dict[str, torch.Tensor]) -> None:
        """Have the passes compute with these whole weights. Before a further step, `restore` must follow."""
        for name, weight in self.weights.items():
            weight.data.copy_(weights[name])

    @abstractmethod
    def state(self) -> TrainingState: ...

    @abstractmethod
    def restore(self, state: TrainingState) -> None:
        """Resume from a state whose weights were put in the model before it was wrapped."""
