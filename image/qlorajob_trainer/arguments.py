"""The plan as Trainer's arguments."""

import copy
import math
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import adapter, replication
from qlorajob_trainer.batches import Passes

_OPTIMIZERS = {
    "adamw": "adamw_torch_fused",
    "adamw8bit": "adamw_bnb_8bit",
    "pagedAdamw": "paged_adamw_32bit",
    "pagedAdamw8bit": "paged_adamw_8bit",
}


def optimizer_name(plan: Plan, precision: str) -> str:
    """Fused AdamW skips an overflowing step unseen by accelerate, and the schedule would advance without it."""
    if plan.training.optimizer == "adamw" and precision == "fp16" and not plan.deepspeed:
        return "adamw_torch"
    return _OPTIMIZERS[plan.training.optimizer]


def build(plan: Plan, model: Any, precision: str, passes: Passes, scratch: Path) -> Any:
    training, zero = plan.training, copy.deepcopy(plan.deepspeed)
    if zero:
        import deepspeed

        # It would be compiled now, and only serves ranks on the CPU of one host.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        zero["zero_optimization"] |= replication.gathering_limits(model) if plan.shards_weights else {}
    arguments = TrainingArguments(
        output_dir=str(scratch),
        run_name=plan.owner.name,
        use_cpu=plan.device == "cpu",
        deepspeed=zero,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        max_steps=passes.total_steps,
        per_device_train_batch_size=passes.splitter.micro_batch_size,
        gradient_accumulation_steps=passes.per_step,
        optim=optimizer_name(plan, precision),
        learning_rate=training.learning_rate,
        lr_scheduler_type="constant_with_warmup" if training.schedule == "constant" else training.schedule,
        warmup_steps=training.warmup_steps or math.ceil(passes.total_steps * (training.warmup_ratio or 0)),
        weight_decay=training.weight_decay,
        max_grad_norm=training.max_grad_norm,
        seed=training.seed,
        # Only a mixture of experts, or a model with parts for images, leaves some adapters out of a pass.
        ddp_find_unused_parameters=any("expert" in name for name in adapter.trainable(model))
        or bool(model.config.sub_configs),
        logging_steps=1,
        logging_nan_inf_filter=False,  # it would log NaN as 0
        save_steps=training.checkpoint_every_steps,
        disable_tqdm=True,
        report_to=list(training.report_to),
    )
    if arguments.world_size != plan.world_size:
        message = f"Trainer sees {arguments.world_size} of {plan.world_size} ranks, so they would train apart"
        raise Diagnosed(Reason.RENDEZVOUS_FAILED, message)
    return arguments
