"""Chooses the fastest token budget, activation checkpointing and dequantised layers that fit a device."""

import bisect
import math
from dataclasses import dataclass

from qlorajob.api.plan import Plan
from qlorajob.sizing import memory

# A pass with fewer tokens than the first uses a GPU poorly, and one with more than the second gains nothing.
_EFFICIENT_TOKENS, _AMPLE_TOKENS = 2048, {"cuda": 16_384, "cpu": 4096}
_USABLE_SHARE = 0.9
# Dequantised layers gain too little to risk running out of memory for.
_SHARE_WITH_DEQUANTISED = 0.8


@dataclass(frozen=True)
class Fit:
    """The largest pass, and what it needs."""

    micro_batch_tokens: int
    checkpointed_layers: int
    dequantised_layers: int
    estimate: memory.Estimate
    fits: bool


def most_examples(plan: Plan) -> int:
    """Return the most examples in a micro-batch: `microBatchSize`, or a rank's share of a step if that is less."""
    share = math.ceil(plan.training.batch_size / plan.world_size)
    return min(share, plan.training.micro_batch_size or share)


def choose(work: memory.Workload, wanted: int, longest: int, available: int) -> Fit:
    """Choose a token budget between the longest example and the `wanted` tokens that a pass could be given.

    Smaller passes cost little until they are too small to keep a GPU busy, and from there recomputing costs less.
    If nothing fits, return the smallest pass.
    """
    plan = work.plan
    most = max(longest, min(wanted, _AMPLE_TOKENS[plan.device], plan.micro_batch_tokens or wanted))
    efficient = max(longest, min(most, _EFFICIENT_TOKENS))
    layers = fewest_checkpointed_layers(work, efficient, longest, available)
    recomputes_more = layers > _checkpointing_choices(work)[0]
    sizes = range(longest, (efficient if recomputes_more else most) + 1)
    fitting = bisect.bisect_left(sizes, True, key=lambda size: not _fits(work, size, longest, layers, available))
    tokens = sizes[max(0, fitting - 1)]
    spare = available * _SHARE_WITH_DEQUANTISED - sum(memory.estimate(work, tokens, longest, layers).parts.values())
    dequantised = 0 if layers else _dequantised_layers(work, spare)
    return Fit(tokens, layers, dequantised, memory.estimate(work, tokens, longest, layers, dequantised), fitting > 0)


def fewest_checkpointed_layers(work: memory.Workload, tokens: int, longest: int, available: int) -> int:
    """Return the fewest layers with which a pass fits, or the most that the plan allows if it never does."""
    choices = _checkpointing_choices(work)
    first = bisect.bisect_left(choices, True, key=lambda layers: _fits(work, tokens, longest, layers, available))
    return choices[min(first, len(choices) - 1)]


def can_fit(work: memory.Workload, longest: int, available: int) -> bool:
    """Say whether the smallest pass fits, with as many layers checkpointed as the plan allows."""
    return _fits(work, longest, longest, _checkpointing_choices(work)[-1], available)


def small_batch_warnings(plan: Plan, mean_length: float) -> list[str]:
    """Warn if a step has too few tokens to keep the GPUs busy."""
    size = plan.training.batch_size
    tokens = size * mean_length / plan.world_size
    if plan.device == "cpu" or tokens >= _EFFICIENT_TOKENS / 2:
        return []
    problem = f"gives each GPU about {tokens:.0f} tokens in a step, too few to keep it busy"
    enough = math.ceil(size * _EFFICIENT_TOKENS / tokens)
    return [f"spec.training.batchSize is {size}, which {problem}. With {enough} or more, an epoch would be faster."]


def _fits(work: memory.Workload, tokens: int, longest: int, layers: int, available: int) -> bool:
    return memory.estimate(work, tokens, longest, layers).peak <= available * _USABLE_SHARE


def _checkpointing_choices(work: memory.Workload) -> list[int]:
    """List the allowed numbers of layers. "All but one" saves no less than all, as one is always being computed."""
    layers, limit = work.shape.layers, work.plan.most_uncheckpointed_layers
    setting = work.plan.training.gradient_checkpointing
    if setting != "auto":
        return [layers if setting == "always" else 0]
    return [*range(0 if limit is None else max(0, layers - limit), max(1, layers - 1)), layers]


def _dequantised_layers(work: memory.Workload, spare: float) -> int:
    """Count the layers that fit in spare memory. On the CPU none do: the gain is 2%, and pods share the memory."""
    plan = work.plan
    saves_memory = plan.shards_weights or plan.most_uncheckpointed_layers is not None
    if plan.device == "cpu" or saves_memory or not work.paths.fused_layers:
        return 0
    return max(0, min(work.shape.layers, int(spare // work.dequantised_block_bytes)))
