"""Decides whether a job's model is sharded, and over how many ranks."""

from dataclasses import replace

from qlorajob.api.plan import Plan
from qlorajob.api.spec import Lora, Quantization, Training
from qlorajob.sizing import fitting, memory


def choose(work: memory.Workload, ranks_per_pod: int, longest: int, available: int) -> memory.Workload:
    """Settle the strategy `auto`, and FSDP's shards, as the fastest way that fits. If none does, take the smallest."""
    candidates = [replace(work, plan=plan) for plan in options(work.plan, ranks_per_pod)]
    return next((each for each in candidates if fitting.can_fit(each, longest, available)), candidates[-1])


def fewest_pods(work: memory.Workload, ranks_per_pod: int, longest: int, available: int) -> int:
    """Return the fewest pods that hold the job. `work` must have the strategy that the spec asks for."""

    def on(pods: int) -> memory.Workload:
        plan = work.plan.model_copy(update={"world_size": pods * ranks_per_pod})
        return choose(replace(work, plan=plan), ranks_per_pod, longest, available)

    def least_memory(each: memory.Workload) -> int:
        return memory.estimate(each, longest, longest, each.shape.layers).peak

    # A job that runs although the estimate says otherwise can still shrink, if that takes no more memory.
    pods = work.plan.world_size // ranks_per_pod
    now = least_memory(on(pods))
    smaller = ((count, on(count)) for count in range(1, pods))
    return next(
        (n for n, each in smaller if fitting.can_fit(each, longest, available) or least_memory(each) <= now), pods
    )


def options(plan: Plan, ranks_per_pod: int) -> list[Plan]:
    """List the ways to run a plan, fastest first: replicas, shards within a pod, and shards over more pods."""
    if plan.strategy not in ("auto", "fsdp"):
        return [plan]
    world = plan.world_size
    sizes = [size for size in range(ranks_per_pod, world + 1, ranks_per_pod) if size > 1 and world % size == 0]
    sharded = [plan.model_copy(update={"strategy": "fsdp", "shard_ranks": size}) for size in sizes or [1]]
    if plan.strategy == "fsdp" or plan.offloads_weights:
        return sharded
    can_shard = sizes and not why_not_sharded(plan.quantization, plan.lora, plan.training)
    return [plan.model_copy(update={"strategy": "ddp"}), *(sharded if can_shard else ())]


def why_not_sharded(quantization: Quantization, lora: Lora, training: Training) -> dict[str, str]:
    """Return the fields that rule out sharding the weights, each with its reason."""
    reasons = {
        "quantization.bits": quantization.bits == 8 and "8-bit weights cannot be sharded: use 4, or the strategy zero2",
        "lora.dora": lora.dora and "reads weights that are sharded away: turn it off, or use the strategy zero2",
        "training.optimizer": training.optimizer != "adamw" and "must be adamw, whose state can be sharded",
    }
    return {field: reason for field, reason in reasons.items() if reason}
