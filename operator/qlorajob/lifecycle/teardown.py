"""Frees an attempt's GPUs, and keeps its logs."""

from datetime import datetime, timedelta

from qlorajob.diagnosis.pods import Pod
from qlorajob.lifecycle.model import (
    AbortPod,
    Action,
    DeleteAttempt,
    DeletePod,
    ExpirePod,
    Observed,
    StopCreatingPods,
    StopPod,
)

# The kubelet would give a pod its whole grace period, so the supervisor is asked first.
ABORT_PATIENCE = timedelta(seconds=8)
_PATIENCE_PAST_GRACE = timedelta(seconds=30)


def is_complete(observed: Observed, now: datetime) -> bool:
    return not _awaited(observed, now) and not (observed.gang and observed.gang.may_create_pods)


def abort_actions(observed: Observed, attempt: int, now: datetime) -> list[Action]:
    """After a failure, when nothing can be saved."""
    pods = _awaited(observed, now)
    if any(pod.started and pod.deletion_deadline and now < pod.deletion_deadline for pod in pods):
        return []  # an evicted pod is saving a checkpoint, and needs its peers for it
    steps = _without_a_supervisor(observed, attempt, now)
    for pod in filter(_can_be_asked, pods):
        if pod.abort_requested_at is None:
            steps.append(AbortPod(pod))
        elif now >= pod.abort_requested_at + ABORT_PATIENCE and not pod.has_deadline:
            steps.append(ExpirePod(pod))
    return steps


def graceful_actions(observed: Observed, attempt: int, now: datetime) -> list[Action]:
    asked = (pod for pod in _awaited(observed, now) if _can_be_asked(pod) and not pod.has_deadline)
    return [*map(StopPod, asked), *_without_a_supervisor(observed, attempt, now)]


def _awaited(observed: Observed, now: datetime) -> list[Pod]:
    """A pod on a lost node may never be seen to end. The output's epochs keep it from doing harm."""

    def is_given_up(pod: Pod) -> bool:
        return pod.deletion_deadline is not None and (
            pod.node_silent or now >= pod.deletion_deadline + _PATIENCE_PAST_GRACE
        )

    return [pod for pod in observed.pods if pod.alive and not is_given_up(pod)]


def _can_be_asked(pod: Pod) -> bool:
    return pod.started and not pod.node_silent and not pod.deletion_deadline


def _without_a_supervisor(observed: Observed, attempt: int, now: datetime) -> list[Action]:
    pods = _awaited(observed, now)
    steps: list[Action] = [DeletePod(pod) for pod in pods if not pod.deletion_deadline and not _can_be_asked(pod)]
    # Only now, as closing a Job deletes the pods that still run. Kueue's must go, or it would keep its quota.
    if not pods and observed.gang and observed.gang.may_create_pods:
        steps.append(DeleteAttempt(attempt) if observed.gang.in_queue else StopCreatingPods(attempt))
    return steps
