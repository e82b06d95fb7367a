"""FSDP2: a group of ranks shards each block's weights, gradients and optimizer state. Further groups are replicas."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, FSDPModule, OffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.distributed.parallel_model import ParallelModel, TrainingState


class Sharder:
    """Shards a model a block at a time, as each is loaded."""

    def __init__(self, plan: Plan, group: ProcessGroup) -> None:
        replicas = plan.world_size // plan.shards
        sizes = {"replicate": replicas, "shard": plan.shards} if replicas > 1 else {"shard": plan.shards}
        self._mesh = init_device_mesh(group.device.type, tuple(sizes.values()), mesh_dim_names=tuple(sizes))
        self._offload = CPUOffloadPolicy(pin_memory=plan.device == "cuda") if plan.offloads_weights else OffloadPolicy()
        self._group = group

    def shard(self, block: Any) -> None:
        """Shard a block's matrices and its adapter. Its frozen norms and biases are too small to be worth it."""
        self._shard(block, {weight for weight in block.parameters() if weight.ndim < 2 and not weight.requires_grad})

    def finish(self, model: Any) -> None:
        """Shard what is trained outside the blocks. A pass needs the frozen embedding and head from end to end."""
        outside_blocks = [weight for weight in model.parameters() if not isinstance(weight, DTensor)]
        self._shard(model, {weight for weight in outside_blocks if not weight.requires_grad})
        # FSDP keeps these gathered until the backward pass, which an evaluation lacks.
        model.register_forward_hook(lambda *_: None if torch.is_grad_enabled() else model.reshard())
        self._group.barrier()  # the mesh's groups time out, where this one waits for a slow download

    def _shard(self, module: Any, left_whole: set[Any]) -> None:
        fully_shard(module, mesh=self._mesh, offload_policy=self._offload, ignored_params=left_whole)


class FsdpModel(ParallelModel):
    """The optimizer gets this rank's shards as plain tensors, so it needs no collective, on a GPU or on the host."""

    def __init__(self, module: Any, optimizer: Any, plan: Plan, mixed_precision: str, group: ProcessGroup) -> None:
        super().__init__(module, Accelerator(mixed_precision=mixed_precision))
        if module.may_skip_weights:
            if not hasattr(module.model, "set_reduce_scatter_unused_params"):
                message = (
                    f"a pass may leave out part of this adapter, which FSDP cannot follow in torch {torch.__version__}"
                )
                raise Diagnosed(Reason.DEPENDENCY_MISMATCH, message)
            module.model.set_reduce_scatter_unused_params(True)
        self.is_sharded = True
        self.timed_modules = [each for each in module.model.modules() if isinstance(each, FSDPModule)][1:]
        self._group, self._replicas = group, plan.world_size // plan.shards
        self._shards = {weight: torch.nn.Parameter(weight.detach().to_local()) for weight in self.weights.values()}
        for weights in optimizer.param_groups:
            weights["params"] = [self._shards[weight] for weight in weights["params"]]
        self._adam, self.optimizer = optimizer, self.accelerator.prepare(optimizer)

    @contextlib.contextmanager
    def accumulating(self, is_last: bool) -> Iterator[None]:
        """Each pass scatters its gradients, so that they stay sharded. The replicas meet only in the last."""
        self.accelerator.sync_gradients = is_last
        self.module.model.set_requires_all_reduce(is_last)
        yield

    def clip_gradients(self, max_norm: float) -> float:
        for weight, shard in self._shards.items():
            shard.grad, weight.grad = None if weight.grad is None else weight.grad.to_local(), None
        gradients = [shard.grad for shard in self._shards.values() if shard.grad is not None and shard.numel()]
        (squares,) = self._group.sum(float(torch.nn.utils.get_total_norm(gradients)) ** 2)
        norm = math.sqrt(squares / self._replicas) / (self.loss_scale or 1)
        if not math.isfinite(norm):  # every rank must skip the step, not only those whose shards overflowed
            gradients[0].fill_(math.inf)
        self.accelerator.unscale_gradients()
        torch.nn.utils.clip_grads_with_norm_(self._shards.values(), max_norm, torch.tensor(norm))
        return norm

    def assign(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            self._shards[weight].data.copy_(_shard_of(weights[name], weight))

    def state(self) -> TrainingState:
        """Gather the state a tensor at a time. Only the leader saves it, so the others keep no moments."""
        moments: dict[str, dict[str, Any]] = {}
        for name, weight in self.weights.items():
            held = self._adam.state.get(self._shards[weight], {})
            whole = {key: self._gathered(value, weight) if value.ndim else value.cpu() for key, value in held.items()}
            moments |= {name: whole} if whole and self._group.is_leader else {}
        weights = {name: self._gathered(self._shards[weight], weight) for name, weight in self.weights.items()}
        return TrainingState(weights, moments, self.scheduled_steps, self.loss_scale)

    def restore(self, state: TrainingState) -> None:
        own = {}
        for name, moments in state.moments.items():
            weight = self.weights[name]
            own[self._shards[weight]] = {
                key: _shard_of(each, weight) if each.ndim else each for key, each in moments.items()
            }
        self._restore(state, self._adam, own)

    def _gathered(self, shard: Tensor, like: Any) -> Tensor:
        placed = shard.detach().to(self._group.device)
        whole = DTensor.from_local(placed, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())
        return whole.full_tensor().to("cpu", copy=True)


def _shard_of(whole: Tensor, like: Any) -> Tensor:
    mesh = like.device_mesh["shard"]
    rows = math.ceil(len(whole) / mesh.size())
    return whole[rows * mesh.get_local_rank() :][:rows].clone()
