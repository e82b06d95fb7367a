"""Estimates whether a job fits in a GPU's memory, and finds the cheapest change that would make it fit."""

from collections.abc import Iterator
from typing import Any

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.spec import Quantization, Spec
from qlorajob.planning import resolve
from qlorajob.planning.checks import check
from qlorajob.sizing import fitting, memory, placement
from qlorajob.sizing.shape import ModelShape
from qlorajob.sizing.targets import ATTENTION

Changes = dict[str, Any]
"""Maps field paths below `spec` to their new values."""

_SHORTEST_LENGTH = 256


def fit(spec: Spec, shape: ModelShape, available: int) -> fitting.Fit:
    """Fit the job into `available` bytes. Only the pod sees the data, so every example counts as the longest."""
    work, length = workload(spec, shape, available), longest_example(spec, shape)
    return fitting.choose(work, length * fitting.most_examples(work.plan), length, available)


def workload(spec: Spec, shape: ModelShape, available: int) -> memory.Workload:
    """Predict the trainer's precision, fast paths and strategy."""
    plan = resolve.plan(spec, resolve.locations(spec, str))
    assert plan
    precision = spec.training.precision
    dtype_bytes = 4 if precision == "fp32" or (precision == "auto" and plan.device == "cpu") else 2
    work = memory.Workload(shape, plan, dtype_bytes, memory.Paths.expected(shape, plan, dtype_bytes))
    return placement.choose(work, spec.distributed.ranks_per_pod, longest_example(spec, shape), available)


def longest_example(spec: Spec, shape: ModelShape) -> int:
    """Return the most tokens in an example. Each sequence of a pair may have the maximum length."""
    sequences = spec.objective.sequences if spec.objective else 1
    return sequences * min(spec.training.max_length, shape.positions or spec.training.max_length)


def fits_with_attention_alone(spec: Spec, shape: ModelShape, available: int) -> bool:
    """Say whether a job that adapts experts would fit if it adapted only attention."""
    adapts_experts = any(each.experts for each in shape.weights.adapted(spec.lora))
    return adapts_experts and fit(_changed(spec, {"lora.target_modules": list(ATTENTION)}), shape, available).fits


def cheapest_change(spec: Spec, shape: ModelShape, available: int) -> Changes | None:
    """Return the cheapest changes to the spec that make the job fit, or None if there are none."""
    for changes in _candidates(spec):
        if fit(_changed(spec, changes), shape, available).fits:
            # A later change can make an earlier, cheaper one unnecessary.
            for path in list(changes):
                rest = {other: value for other, value in changes.items() if other != path}
                is_valid = not list(check(_changed(spec, rest), ClusterDefaults(allow_ipc_lock=True)))
                if is_valid and fit(_changed(spec, rest), shape, available).fits:
                    changes = rest
            return changes
    return None


def _candidates(spec: Spec) -> Iterator[Changes]:
    """Yield sets of changes, first those that cost only speed and then those that change the result."""
    free: Changes = {"training.gradient_checkpointing": "auto"}
    yield free
    if spec.distributed.gpus_per_pod:
        free |= {"training.precision": "auto"}
        yield free
    # The bits are among the changes below, so only the other obstacles count.
    obstacles = placement.why_not_sharded(Quantization(bits=4), spec.lora, spec.training)
    can_shard = not obstacles and spec.distributed.gpus_per_pod
    sharded = {"distributed.strategy": "fsdp", "distributed.offload": "none"} if can_shard else {}
    offloaded = sharded | {"distributed.offload": "all"} if can_shard else {}
    if spec.quantization.bits != 8:
        yield free | sharded
    if spec.quantization.bits == 4:
        yield free | offloaded
    free |= {"quantization.bits": 4}
    yield from (free, free | sharded, free | offloaded)
    length = spec.training.max_length
    while (length := length // 2) >= _SHORTEST_LENGTH:
        yield from (free | more | {"training.max_length": length} for more in ({}, offloaded))


def _changed(spec: Spec, changes: Changes) -> Spec:
    for path, value in changes.items():
        section, field = path.split(".")
        spec = spec.model_copy(update={section: getattr(spec, section).model_copy(update={field: value})})
    return spec
