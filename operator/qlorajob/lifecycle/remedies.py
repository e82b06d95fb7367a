"""Changes of settings that cure a failure without changing the result. They live in the status, never in the spec."""

import math
from dataclasses import dataclass
from typing import Any

from qlorajob.api import quantity
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.api.status import Attempt, Remedies
from qlorajob.diagnosis import verdict
from qlorajob.diagnosis.pods import Pod
from qlorajob.render.pod import shared_memory

NODE_FAULTS = (Reason.GPU_HARDWARE_FAULT, Reason.GPU_UNAVAILABLE)
CURABLE = (*NODE_FAULTS, Reason.GPU_OUT_OF_MEMORY, Reason.HOST_OUT_OF_MEMORY, Reason.SHARED_MEMORY_EXHAUSTED)
_MOST_AVOIDED_NODES = 16
_LARGEST_SHARED_MEMORY = 64 * 2**30
_SHARED_MEMORY_GROWTH = 4


@dataclass(frozen=True)
class Remedy:
    changes: dict[str, Any]
    description: str


def applied(spec: Spec, remedies: Remedies | None) -> Spec:
    if remedies is None:
        return spec
    training = remedies.model_dump(include={"micro_batch_size", "gradient_checkpointing"}, exclude_none=True)
    larger = max(shared_memory(spec), remedies.shared_memory or "0", key=quantity.amount)
    return spec.model_copy(
        update={
            "training": spec.training.model_copy(update=training),
            "pod": spec.pod.model_copy(update={"shared_memory": larger}),
        }
    )


def find(spec: Spec, so_far: Remedies, attempt: Attempt, pods: list[Pod]) -> Remedy | None:
    """`spec` has the remedies so far applied."""
    assert attempt.failure
    reason = attempt.failure.reason
    # Loading the model takes as much memory whatever the batch, and on a GPU the batch is not in the host's memory.
    batch_can_help = not spec.script and attempt.last_step is not None
    if reason == (Reason.GPU_OUT_OF_MEMORY if spec.distributed.gpus_per_pod else Reason.HOST_OUT_OF_MEMORY):
        return _less_memory(spec, attempt) if batch_can_help else None
    if reason == Reason.SHARED_MEMORY_EXHAUSTED:
        return _more_shared_memory(spec)
    if reason in NODE_FAULTS and (node := attempt.failure.node) and not _all_fail_alike(reason, pods):
        room = 1 if reason == Reason.GPU_UNAVAILABLE else _MOST_AVOIDED_NODES
        if node not in so_far.avoided_nodes and len(so_far.avoided_nodes) < room:
            return Remedy({"avoided_nodes": [*so_far.avoided_nodes, node]}, f"The pods stay off the node {node}.")
    return None


def _less_memory(spec: Spec, attempt: Attempt) -> Remedy | None:
    size = attempt.micro_batch_size or spec.training.micro_batch_size or 1
    if size > 1:
        description = f"The micro-batch goes from {size} to {size // 2}, at the same global batch."
        # Left free to choose, the trainer would fill the memory again by checkpointing fewer layers.
        changes = {"micro_batch_size": size // 2, "uncheckpointed_layers": attempt.uncheckpointed_layers}
        return Remedy(changes, description)
    if spec.training.gradient_checkpointing != "always" and attempt.uncheckpointed_layers != 0:
        return Remedy({"gradient_checkpointing": "always"}, "Gradient checkpointing is turned on for every layer.")
    return None


def _more_shared_memory(spec: Spec) -> Remedy | None:
    now, limit = quantity.amount(shared_memory(spec)), spec.pod.resources.limits.get("memory")
    larger = min(now * _SHARED_MEMORY_GROWTH, quantity.amount(limit) if limit else _LARGEST_SHARED_MEMORY)
    size = f"{math.floor(larger / 2**20)}Mi"
    if quantity.amount(size) <= now:
        return None
    return Remedy({"shared_memory": size}, f"/dev/shm grows from {shared_memory(spec)} to {size}.")


def _all_fail_alike(reason: str, pods: list[Pod]) -> bool:
    """Then it is the image or the job, and no node is to blame."""
    found = [verdict.diagnose([pod]) for pod in pods]
    return len({pod.node for pod in pods}) > 1 and all(each and each.suspect.reason == reason for each in found)
