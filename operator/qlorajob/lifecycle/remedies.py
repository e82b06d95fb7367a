"""Finds a setting that cures a failure without changing the result. A remedy lives in the status, never in the spec."""

import math
from dataclasses import dataclass
from typing import Any

from qlorajob.api import quantity
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.api.status import Attempt, Remedies
from qlorajob.diagnosis import verdict
from qlorajob.diagnosis.pods import Pod
from qlorajob.render.resources import shared_memory

NODE_FAULTS = (Reason.GPU_HARDWARE_FAULT, Reason.GPU_UNAVAILABLE, Reason.GPU_ARCH_UNSUPPORTED)
START_FAULTS = (Reason.NODE_REFUSED_POD, Reason.SANDBOX_FAILED, Reason.CONTAINER_START_FAILED)
_SHORTAGES = (Reason.GPU_OUT_OF_MEMORY, Reason.HOST_OUT_OF_MEMORY, Reason.SHARED_MEMORY_EXHAUSTED)
CURABLE = (*NODE_FAULTS, *START_FAULTS, *_SHORTAGES)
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


def without_those_for_memory(so_far: Remedies | None) -> Remedies | None:
    """Drop the remedies that override the micro-batch and the checkpointing."""
    overrides = ("micro_batch_size", "micro_batch_tokens", "uncheckpointed_layers", "gradient_checkpointing")
    left = so_far and so_far.model_copy(update=dict.fromkeys(overrides))
    return None if left == Remedies() else left


def lack_of_memory(spec: Spec) -> Reason:
    """Return the reason for a failure in which the device that trains has run out of memory."""
    return Reason.GPU_OUT_OF_MEMORY if spec.distributed.gpus_per_pod else Reason.HOST_OUT_OF_MEMORY


def find(spec: Spec, so_far: Remedies, attempts: list[Attempt], pods: list[Pod]) -> Remedy | None:
    """Return the remedy for the last attempt's failure, if there is one. `spec` must be the one in force."""
    *earlier, attempt = attempts
    assert attempt.failure
    reason = attempt.failure.reason
    # Loading the model takes as much memory whatever the batch, and on a GPU the batch is not in the host's memory.
    batch_can_help = not spec.script and attempt.last_step is not None
    if reason == lack_of_memory(spec):
        return _less_memory(spec, so_far, attempt) if batch_can_help else None
    if reason == Reason.SHARED_MEMORY_EXHAUSTED:
        return _more_shared_memory(spec)
    node, before = attempt.failure.node, earlier[-1].failure if earlier else None
    # The scheduler does not learn from a kubelet's refusal, and would choose that node again and again.
    refuses_again = reason in START_FAULTS and before is not None and (before.reason, before.node) == (reason, node)
    if (reason in NODE_FAULTS or refuses_again) and node and not _all_fail_alike(reason, pods):
        room = _MOST_AVOIDED_NODES if reason == Reason.GPU_HARDWARE_FAULT or refuses_again else 1
        if node not in so_far.avoided_nodes and len(so_far.avoided_nodes) < room:
            return Remedy({"avoided_nodes": [*so_far.avoided_nodes, node]}, f"The pods stay off the node {node}.")
    return None


def _less_memory(spec: Spec, so_far: Remedies, attempt: Attempt) -> Remedy | None:
    """Halve the micro-batch until it holds just the longest example, and then checkpoint every layer."""
    size, tokens = attempt.micro_batch_size or spec.training.micro_batch_size or 1, attempt.micro_batch_tokens
    longest = attempt.longest_example_tokens or 0
    # Left free to choose, the trainer would fill the memory again by checkpointing fewer layers.
    smaller = {"micro_batch_size": size // 2, "uncheckpointed_layers": attempt.uncheckpointed_layers}
    if size > 1 and tokens is None:  # this trainer counts only examples, and would refuse a plan with a token budget
        return Remedy(smaller, f"The micro-batch goes from {size} to {size // 2}, at the same global batch.")
    if size > 1 and tokens and tokens > longest:
        fewer = max(tokens // 2, longest)
        change = f"from {size} to {size // 2} examples and from {tokens} to {fewer} tokens"
        return Remedy(
            smaller | {"micro_batch_tokens": fewer}, f"The micro-batch goes {change}, at the same global batch."
        )
    # A trainer with a token budget reports its largest pass, and checkpoints fewer layers in smaller ones.
    keeps_activations = attempt.uncheckpointed_layers != 0 or (tokens is not None and so_far.uncheckpointed_layers != 0)
    if spec.training.gradient_checkpointing != "always" and keeps_activations:
        changes = {"gradient_checkpointing": "always", "micro_batch_tokens": tokens}  # or larger passes would follow
        return Remedy(changes, "Gradient checkpointing is turned on for every layer.")
    return None


def _more_shared_memory(spec: Spec) -> Remedy | None:
    now, limit = quantity.amount(shared_memory(spec)), spec.pod.resources.limits.get("memory")
    larger = min(now * _SHARED_MEMORY_GROWTH, quantity.amount(limit) if limit else _LARGEST_SHARED_MEMORY)
    size = f"{math.floor(larger / 2**20)}Mi"
    if quantity.amount(size) <= now:
        return None
    return Remedy({"shared_memory": size}, f"/dev/shm grows from {shared_memory(spec)} to {size}.")


def _all_fail_alike(reason: str, pods: list[Pod]) -> bool:
    """Tell whether pods on several nodes all fail for this reason. Then the image or the job is to blame."""
    found = [verdict.diagnose([pod]) for pod in pods]
    return len({pod.node for pod in pods}) > 1 and all(each and each.suspect.reason == reason for each in found)
