"""Keeps track of the shape that a job trains in: its pods, ranks and micro-batches. None of them changes its result."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from qlorajob.api.locations import AZURE_ACCOUNT_VARIABLE
from qlorajob.api.spec import CHANGEABLE_TRAINING, Spec
from qlorajob.api.status import AppliedSpec, Attempt, Status
from qlorajob.lifecycle import remedies

_AS_ASKED = "The spec asks for this many."


def in_force(spec: Spec, status: Status) -> Spec:
    """Return the spec as the last attempt runs it, with the remedies and the attempt's own number of pods."""
    if status.attempts and (pods := status.attempts[-1].pods):
        spec = spec.model_copy(update={"distributed": spec.distributed.model_copy(update={"pods": pods})})
    return remedies.applied(spec, status.remedies)


def fewest_pods(spec: Spec, status: Status) -> int:
    """Return the fewest pods that the job may go on with."""
    asked = spec.distributed.pods
    return min(asked, max(spec.distributed.min_pods or asked, status.fewest_pods or 1))


def for_new_attempt(spec: Spec, status: Status) -> Status:
    """Settle the shape of the attempt that has just been added. An edit ends what was learnt about the old shape."""
    applied, before = _applied(spec), status.applied
    if before and before.training_hash != applied.training_hash:
        status = status.changed(remedies=remedies.without_those_for_memory(status.remedies))
    if applied != before:
        status = status.changed(fewest_pods=None)
    may_stay_small = applied == before and fewest_pods(spec, status) <= (status.pods or 0) < applied.pods
    return _recorded(spec, status if may_stay_small else resized(status, applied.pods, _reason(status, applied)))


def adopted(spec: Spec, status: Status, pods: int | None) -> Status:
    """Record the shape of an attempt that an older operator began, when it could not be edited."""
    return status if status.applied else _recorded(spec, resized(status, pods or spec.distributed.pods, _AS_ASKED))


def resized(status: Status, pods: int, reason: str) -> Status:
    """Set the number of pods for the next attempt."""
    return status.changed(pods=pods, pods_reason=reason)


def is_edited(spec: Spec, status: Status, *, counting_pod: bool) -> bool:
    """Tell whether the spec asks for another shape than the last attempt has, or for other pods if `counting_pod`."""
    before, now, pods = status.applied, _applied(spec), status.attempts[-1].pods or 0
    assert before
    fits = before.pods == now.pods and (spec.distributed.min_pods or now.pods) <= pods <= now.pods
    return not fits or before.training_hash != now.training_hash or (counting_pod and before.pod_hash != now.pod_hash)


def without_edits(manifest: Mapping[str, Any], attempt: Attempt) -> dict[str, Any]:
    """Return the manifest with settings that are known to be valid in place of those that can be edited."""
    # An az:// URI may rely on the pod's variables for its account. No pod is ever made from this spec.
    spec = {**manifest["spec"], "pod": {"env": [{"name": AZURE_ACCOUNT_VARIABLE, "value": "any"}]}}
    if attempt.pods:
        on_cpu = {} if attempt.gpus_per_pod else {"processesPerPod": attempt.ranks_per_pod}
        spec["distributed"] = {"pods": attempt.pods, "gpusPerPod": attempt.gpus_per_pod, **on_cpu}
    return {**manifest, "spec": spec}


def _reason(status: Status, applied: AppliedSpec) -> str:
    """Keep the account of how the job got back to its full size, if it has one."""
    return (status.pods_reason if status.pods == applied.pods and status.applied == applied else None) or _AS_ASKED


def _recorded(spec: Spec, status: Status) -> Status:
    ranks, gpus = spec.distributed.ranks_per_pod, spec.distributed.gpus_per_pod
    status = status.changed(applied=_applied(spec))
    return status.with_last_attempt(pods=status.pods, ranks_per_pod=ranks, gpus_per_pod=gpus)


def _applied(spec: Spec) -> AppliedSpec:
    training = {name: value for name, value in spec.training.to_short_wire().items() if name in CHANGEABLE_TRAINING}
    sharing = {
        name: value for name, value in spec.distributed.to_short_wire().items() if name not in ("pods", "minPods")
    }
    return AppliedSpec(
        pods=spec.distributed.pods, training_hash=_hash(training | sharing), pod_hash=_hash(spec.pod.to_short_wire())
    )


def _hash(settings: dict[str, Any]) -> str:
    """Hash settings without their defaults, so that a release with more fields gets the same hash."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
