"""The interface that the training loop has to every strategy."""

from abc import ABC, abstractmethod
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
        """`module` runs a pass of its `model`. A strategy wraps it, and prepares the optimizer."""
        self.module, self.accelerator = module, accelerator
        self.optimizer: Any
        self.weights = {name: weight for name, weight in module.model.named_parameters() if weight.requires_grad}
        self.scheduled_steps = 0
        """The position in the learning-rate schedule: the steps made, less those that fp16 has skipped."""

    @abstractmethod
    def state(self) -> TrainingState: ...

    @abstractmethod
    def restore(self, state: TrainingState) -> None:
        """Resume from a state whose weights were put in the model before it was wrapped."""
