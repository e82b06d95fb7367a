"""DistributedDataParallel: every rank holds the whole model and the whole optimizer."""

import contextlib
import math

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.nn.parallel import DistributedDataParallel

from qlorajob.api.plan import Plan
from qlorajob_trainer.distributed.parallel_model import ForwardModule, ParallelModel, TrainingState


class DdpModel(ParallelModel):
    def __init__(self, module: ForwardModule, optimizer: torch.optim.Optimizer, plan: Plan, mixed_precision: str):
        self.accelerator = Accelerator(mixed_precision=mixed_precision)
        self._weights = {name: weight for name, weight in module.model.named_parameters() if weight.requires_grad}
        self._max_grad_norm = plan.training.max_grad_norm or math.inf
        self.module, self.optimizer = module, self.accelerator.prepare(optimizer)
        if plan.world_size > 1:
            # Only a mixture of experts, or a model with parts for images, leaves some adapters out of a pass.
            may_skip = any("expert" in name for name in self._weights) or bool(module.model.config.sub_configs)
            # Every rank has loaded the frozen weights and the buffers itself, so only the adapter is broadcast.
            self.module = DistributedDataParallel(module, init_sync=False, find_unused_parameters=may_skip)
            self.module.broadcast_buffers = False
            for weight in self._weights.values():
                dist.broadcast(weight.data, 0)
        name_of = {weight: name for name, weight in self._weights.items()}
        self._names = [name_of[weight] for group in optimizer.param_groups for weight in group["params"]]

    def accumulating(self, is_last: bool) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if is_last else self.accelerator.no_sync(self.module)

    def clip_and_step(self) -> float:
        norm = self.accelerator.clip_grad_norm_(self._weights.values(), self._max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)

    def state(self) -> TrainingState:
        scaler = self.accelerator.scaler
        return TrainingState(
            weights={name: weight.detach().cpu() for name, weight in self._weights.items()},
            moments={self._names[index]: each for index, each in self.optimizer.state_dict()["state"].items()},
            loss_scale=scaler.get_scale() if scaler else None,
        )

    def restore(self, state: TrainingState) -> None:
        moments = {index: state.moments[name] for index, name in enumerate(self._names) if name in state.moments}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if (scaler := self.accelerator.scaler) and state.loss_scale:
            scaler.load_state_dict(scaler.state_dict() | {"scale": state.loss_scale})
