"""The interface that the training loop has to every strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from accelerate import Accelerator

Moments = dict[str, dict[str, Any]]
"""The optimizer's state for each trainable weight, by its name."""


@dataclass(frozen=True)
class TrainingState:
    """The adapter and the optimizer's state, unsharded, so that they load under any strategy and number of ranks."""

    weights: dict[str, torch.Tensor]
    moments: Moments
    loss_scale: float | None


class ForwardModule(torch.nn.Module):
    """A model together with the function that runs it, since DDP and DeepSpeed must wrap the whole forward pass."""

    def __init__(self, model: Any, run: Callable[[Any], torch.Tensor]) -> None:
        super().__init__()
        self.model, self._run = model, run
        self.config = model.config.get_text_config()  # accelerate derives ZeRO-3's "auto" settings from it

    def forward(self, *, batch: Any) -> torch.Tensor:
        return self._run(batch)


class ParallelModel(ABC):
    """A model and its optimizer, prepared for a strategy. All ranks must make the same calls."""

    accelerator: Accelerator
    module: Any
    """The ForwardModule, wrapped."""
    optimizer: Any

    @abstractmethod
    def accumulating(self, is_last: bool) -> AbstractContextManager[None]:
        """Return the context of one forward and backward pass. A step's last pass averages the ranks' gradients."""

    @abstractmethod
    def clip_and_step(self) -> float:
        """Clip the gradients, update the weights and return the gradient norm. If fp16 overflowed, it is not finite."""

    @abstractmethod
    def state(self) -> TrainingState: ...

    @abstractmethod
    def restore(self, state: TrainingState) -> None:
        """Resume from a state whose weights were put in the model before it was wrapped."""
