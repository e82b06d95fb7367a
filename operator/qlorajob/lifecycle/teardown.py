"""Stops an attempt's pods so that their GPUs are freed and their logs are kept."""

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
_ABORT_PATIENCE = timedelta(seconds=8)
_PATIENCE_PAST_GRACE = timedelta(seconds=30)


def is_complete(observed: Observed, now: datetime) -> bool:
    """Tell whether all pods have ended and the Job will create no more."""
    may_create_pods = observed.gang and observed.gang.may_create_pods
    return not (_awaited(observed, now) or _lingering(observed) or may_create_pods)


def has_leaving_pods(observed: Observed, now: datetime) -> bool:
    """Tell whether a deleted pod has yet to go, or a suspended Job has yet to delete one."""
    is_suspended = observed.gang and observed.gang.suspended
    pods = (pod for pod in observed.pods if not _is_given_up(pod, now))
    return any(pod.deletion_deadline or (is_suspended and pod.alive) for pod in pods)


def abort_actions(observed: Observed, attempt: int, now: datetime) -> list[Action]:
    """Return the actions that stop the pods at once. This follows a failure, when nothing can be saved."""
    pods = _awaited(observed, now)
    if any(pod.started and pod.deletion_deadline and now < pod.deletion_deadline for pod in pods):
        return []  # an evicted pod is saving a checkpoint, and needs its peers for it
    steps = _without_a_supervisor(observed, attempt, now)
    for pod in filter(_can_be_asked, pods):
        if pod.abort_requested_at is None:
            steps.append(AbortPod(pod))
        elif now >= pod.abort_requested_at + _ABORT_PATIENCE and not pod.has_deadline:
            steps.append(ExpirePod(pod))
    return steps


def graceful_actions(observed: Observed, attempt: int, now: datetime) -> list[Action]:
    """Return the actions that stop the pods and leave them time to save a checkpoint."""
    asked = (pod for pod in _awaited(observed, now) if _can_be_asked(pod) and not pod.has_deadline)
    return [*map(StopPod, asked), *_without_a_supervisor(observed, attempt, now)]


def _awaited(observed: Observed, now: datetime) -> list[Pod]:
    """Return the pods that still have to end."""
    return [pod for pod in observed.pods if pod.alive and not _is_given_up(pod, now)]


def _is_given_up(pod: Pod, now: datetime) -> bool:
    """A pod on a lost node may never be seen to end. The output's fencing keeps it from writing."""
    deadline = pod.deletion_deadline
    return deadline is not None and (pod.node_silent or now >= deadline + _PATIENCE_PAST_GRACE)


def _lingering(observed: Observed) -> list[Pod]:
    """Return the pods whose sidecars have not been told to end."""
    return [pod for pod in observed.pods if pod.lingers and not pod.has_deadline and not pod.deletion_deadline]


def _can_be_asked(pod: Pod) -> bool:
    """Tell whether the pod has a running supervisor that a request can reach."""
    return pod.started and not pod.node_silent and not pod.deletion_deadline


def _without_a_supervisor(observed: Observed, attempt: int, now: datetime) -> list[Action]:
    """Return the actions for the pods that cannot be asked to stop, and then for the Job itself."""
    pods = _awaited(observed, now)
    steps: list[Action] = [DeletePod(pod) for pod in pods if not pod.deletion_deadline and not _can_be_asked(pod)]
    steps += map(ExpirePod, _lingering(observed))
    # This comes last, because it deletes any pod that still runs. A Job under Kueue is deleted to free its quota.
    if not pods and observed.gang and observed.gang.may_create_pods:
        steps.append(DeleteAttempt(attempt) if observed.gang.in_queue else StopCreatingPods(attempt))
    return steps
