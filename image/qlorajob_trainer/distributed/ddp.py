"""DistributedDataParallel: every rank holds the whole model and the whole optimizer."""

from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.nn.parallel import DistributedDataParallel

from qlorajob.api.plan import Plan
from qlorajob_trainer.distributed.parallel_model import ParallelModel, TrainingState


class DdpModel(ParallelModel):
    def __init__(self, module: Any, optimizer: torch.optim.Optimizer, plan: Plan, mixed_precision: str) -> None:
        super().__init__(module, Accelerator(mixed_precision=mixed_precision))
        self.optimizer = self.accelerator.prepare(optimizer)
        if plan.world_size > 1:
            # Every rank has loaded the frozen weights and the buffers itself, so only the adapter is broadcast.
            self.module = DistributedDataParallel(
                module, init_sync=False, find_unused_parameters=module.may_skip_weights
            )
            self.module.broadcast_buffers = False
            for weight in self.weights.values():
                dist.broadcast(weight.data, 0)
        name_of = {weight: name for name, weight in self.weights.items()}
        self._names = [name_of[weight] for group in optimizer.param_groups for weight in group["params"]]

    def state(self) -> TrainingState:
        return TrainingState(
            weights={name: weight.detach().cpu() for name, weight in self.weights.items()},
            moments={self._names[index]: each for index, each in self.optimizer.state_dict()["state"].items()},
            scheduled_steps=self.scheduled_steps,
            loss_scale=self.loss_scale,
        )

    def restore(self, state: TrainingState) -> None:
        moments = {weight: state.moments[name] for name, weight in self.weights.items() if name in state.moments}
        self._restore(state, self.optimizer, moments)
