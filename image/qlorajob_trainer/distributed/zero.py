"""DeepSpeed's ZeRO: the ranks shard the optimizer's state, then the gradients, and at stage 3 the weights too."""

import copy
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from accelerate import Accelerator, DeepSpeedPlugin, DistributedType
from deepspeed import utils

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.sizing.memory import GATHERED_BLOCKS
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.distributed.parallel_model import ParallelModel, TrainingState

Modules = list[Any]

_ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")
_TIMED_BLOCKS = 4  # ZeRO-3 gathers before each layer, so each is timed alone, and all would be too many


class ZeroModel(ParallelModel):
    def __init__(self, module: Any, optimizer: Any, plan: Plan, mixed_precision: str, blocks: Modules, fused: Modules):
        """`blocks` are the model's transformer blocks, and `fused` its layers that call none of their parts."""
        # DeepSpeed would compile this operator now, and it only serves ranks on the CPU of one host.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        plugin = DeepSpeedPlugin(hf_ds_config=_config(plan, blocks), zero3_init_flag=False)
        super().__init__(module, Accelerator(mixed_precision=mixed_precision, deepspeed_plugin=plugin))
        if self.accelerator.distributed_type != DistributedType.DEEPSPEED:
            raise Diagnosed(Reason.DEPENDENCY_MISMATCH, "accelerate has turned DeepSpeed off")
        # ZeRO-3 gathers a module's weights when the module is called.
        for layer in fused if plan.shards_weights else ():
            for weight in layer.parameters():
                deepspeed.zero.register_external_parameter(layer, weight)
        if plan.shards_weights:
            layers = (each for block in blocks[:_TIMED_BLOCKS] for each in block.modules())
            self.timed_modules = [each for each in layers if each in fused or not [*each.children()]]
            self.is_sharded = True
        self._scales_loss = mixed_precision == "fp16"
        self.module, self.optimizer = self.accelerator.prepare(module, optimizer)
        self._zero = zero = self.module.optimizer
        shards = zero.fp32_partitioned_groups_flat if plan.shards_weights else zero.single_partition_of_fp32_groups
        # Adam makes its state only at its first step, and there would be nothing to restore a checkpoint into.
        self._adam_states = [zero.optimizer.state[shard] for shard in shards]
        for number, (state, shard) in enumerate(zip(self._adam_states, shards, strict=True)):
            state.update({"step": shard.new_zeros(()), **{key: torch.zeros_like(shard) for key in _ADAM_MOMENTS}})
            if not plan.shards_weights:
                utils.lazy_init_hp_params_optimizer_state(zero.bit16_groups[number], shard, zero.optimizer.state)

    def assign(self, weights: dict[str, torch.Tensor]) -> None:
        if self.is_sharded:
            self.module.empty_partition_cache()  # small weights stay gathered, and would keep their values
            for name, weight in self.weights.items():
                weight.ds_tensor.data.copy_(_shard_of(weights[name], weight))
        else:
            super().assign(weights)

    def state(self) -> TrainingState:
        gather, step = utils.safe_get_full_optimizer_state, self._adam_states[0]["step"]
        return TrainingState(
            weights={name: utils.safe_get_full_fp32_param(weight).cpu() for name, weight in self.weights.items()},
            moments={
                name: {"step": step.clone(), **{key: gather(weight, key).cpu() for key in _ADAM_MOMENTS}}
                for name, weight in self.weights.items()
            },
            scheduled_steps=self.scheduled_steps,
            loss_scale=self._zero.cur_scale if self._scales_loss else None,
        )

    def restore(self, state: TrainingState) -> None:
        self.scheduled_steps = state.scheduled_steps
        for adam_state in self._adam_states:
            adam_state["step"].fill_(max((int(each["step"]) for each in state.moments.values()), default=0))
        for name, weight in self.weights.items():
            _assign(weight, state.weights[name], None)
            for key in _ADAM_MOMENTS if name in state.moments else ():
                _assign(weight, state.moments[name][key], key)
        if self._scales_loss and state.loss_scale:
            self._zero.loss_scaler.cur_scale = state.loss_scale


def _assign(weight: Any, value: torch.Tensor, moment: str | None) -> None:
    """Set this rank's shard of a weight in fp32, or of one of its moments, from the whole value."""
    if hasattr(weight, "ds_tensor"):
        # ZeRO-3's own way to set a whole value fails where the ranks do not divide it evenly.
        utils.safe_set_local_optimizer_state(weight, _shard_of(value, weight), moment)
    else:
        utils.safe_set_full_optimizer_state(weight, value, moment)


def _shard_of(whole: torch.Tensor, weight: Any) -> torch.Tensor:
    size = weight.ds_tensor.numel()
    padded = torch.nn.functional.pad(whole.flatten(), (0, size * dist.get_world_size() - whole.numel()))
    return padded.split(size)[dist.get_rank()]


def _config(plan: Plan, blocks: Modules) -> dict[str, Any]:
    """Complete the plan's DeepSpeed config. The loop says where a step ends, so the batch sizes are nominal."""
    config = copy.deepcopy(plan.deepspeed or {})
    config |= {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 1}
    config["gradient_clipping"] = plan.training.max_grad_norm
    if plan.shards_weights and blocks:
        # By default ZeRO-3 keeps a billion elements gathered, which in 4 bits is half of an 8B model.
        block = max(sum(weight.numel() for weight in each.parameters()) for each in blocks)
        config["zero_optimization"] |= {
            "stage3_prefetch_bucket_size": block,
            "stage3_max_live_parameters": GATHERED_BLOCKS * block,
            "stage3_max_reuse_distance": GATHERED_BLOCKS * block,  # from a block's recomputation to its backward pass
        }
    return config
