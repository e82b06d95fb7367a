"""Chooses the micro-batch, the checkpointing and the dequantised layers, as the fastest that fit."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from qlorajob.api.plan import Plan
from qlorajob.sizing import memory

# Below the first a device is poorly used, and above the second a larger pass gains nothing.
_EFFICIENT_TOKENS, _AMPLE_TOKENS = 2048, {"cuda": 16_384, "cpu": 4096}
_USABLE_SHARE = 0.9
# Dequantised layers gain too little to risk running out of memory for.
_SHARE_WITH_DEQUANTISED = 0.8


@dataclass(frozen=True)
class Fit:
    micro_batch_size: int
    checkpointed_layers: int
    dequantised_layers: int
    estimate: memory.Estimate
    fits: bool


def examples_per_rank(plan: Plan) -> int:
    return math.ceil(plan.training.batch_size / plan.world_size)


def choose(work: memory.Workload, longest: Sequence[int], available: int) -> Fit:
    """`longest` has the lengths of the longest examples, longest first. If nothing fits, gives the smallest."""
    plan = work.plan
    tokens = list(itertools.accumulate(longest[: examples_per_rank(plan)]))
    wanted = 1 if work.shape.needs_own_pass(longest[0]) else plan.training.micro_batch_size
    ample = max(1, sum(count <= _AMPLE_TOKENS[plan.device] for count in tokens))
    sizes = [min(wanted, len(tokens))] if wanted else list(range(ample, 0, -1))
    efficient = [size for size in sizes if tokens[size - 1] >= _EFFICIENT_TOKENS] or sizes[:1]
    layer_counts = _checkpointing_choices(work)
    # Smaller passes cost little until they are too small; then recomputing costs less.
    candidates = itertools.chain(
        ((size, layer_counts[0]) for size in efficient),
        ((efficient[-1], count) for count in layer_counts),
        ((size, layer_counts[-1]) for size in sizes if size < efficient[-1]),
    )
    for size, count in candidates:
        if fits := memory.estimate(work, longest[:size], count).peak <= available * _USABLE_SHARE:
            break
    # As many passes, as even as can be.
    even = size if wanted else math.ceil(len(tokens) / math.ceil(len(tokens) / size))
    spare = available * _SHARE_WITH_DEQUANTISED - sum(memory.estimate(work, longest[:even], count).parts.values())
    dequantised = 0 if count else _dequantised_layers(work, spare)
    return Fit(even, count, dequantised, memory.estimate(work, longest[:even], count, dequantised), fits)


def _checkpointing_choices(work: memory.Workload) -> list[int]:
    """Numbers of layers, fewest first. All but one would save no less than all, since one is always being computed."""
    layers, limit = work.shape.layers, work.plan.most_uncheckpointed_layers
    setting = work.plan.training.gradient_checkpointing
    if setting != "auto":
        return [layers if setting == "always" else 0]
    return [*range(0 if limit is None else max(0, layers - limit), max(1, layers - 1)), layers]


def _dequantised_layers(work: memory.Workload, spare: float) -> int:
    """None on the CPU, where dequantising takes 2% of the time and the memory is shared with other pods."""
    plan = work.plan
    saves_memory = plan.shards_weights or plan.most_uncheckpointed_layers is not None
    if plan.device == "cpu" or saves_memory or not work.paths.fused_layers:
        return 0
    return max(0, min(work.shape.layers, int(spare // (work.shape.block_weights * work.width))))
