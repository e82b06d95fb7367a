"""Says how long an attempt waits for its pods to get nodes and to start."""

from datetime import datetime, timedelta

from qlorajob.api.spec import Spec
from qlorajob.api.status import Attempt, Status
from qlorajob.diagnosis.pods import Pod
from qlorajob.lifecycle.remedies import NODE_FAULTS

# An autoscaler needs minutes for a GPU node. An elastic job need not wait for it, as it can grow later.
_PATIENCE_SECONDS, _ELASTIC_PATIENCE_SECONDS = 300, 60


def patience(spec: Spec) -> timedelta:
    """Return how long pods that have a node wait for the next of their peers to get one."""
    default = _ELASTIC_PATIENCE_SECONDS if spec.distributed.min_pods else _PATIENCE_SECONDS
    return timedelta(seconds=spec.failure_policy.placement_timeout_seconds or default)


def has_run(status: Status) -> bool:
    """Tell whether the job has shown that it can run, so that a wait for nodes is no sign of a mistake in its spec."""

    def ran(attempt: Attempt) -> bool:
        found_no_gpu = attempt.failure is not None and attempt.failure.reason in NODE_FAULTS
        return attempt.running_time is not None and not found_no_gpu

    return bool(status.has_run or status.progress or any(map(ran, status.attempts)))


def with_placements(status: Status, pods: list[Pod], now: datetime) -> Status:
    """Record how many of the attempt's pods have got a node."""
    placed = len({pod.index for pod in pods if pod.placed})
    if placed <= (status.attempts[-1].pods_placed or 0):
        return status
    return status.with_last_attempt(pods_placed=placed, placed_time=now)


def lacks_nodes(attempt: Attempt) -> bool:
    return (attempt.pods_placed or 0) < (attempt.pods or 0)


def placement_deadline(spec: Spec, attempt: Attempt) -> datetime | None:
    """Return when pods that hold GPUs have waited long enough for their peers, if any are waiting."""
    return attempt.placed_time + patience(spec) if attempt.placed_time and lacks_nodes(attempt) else None


def start_deadline(spec: Spec, status: Status) -> datetime | None:
    """Return when the attempt's containers must have started, or None if it may wait for nodes as long as it takes."""
    attempt, timeout = status.attempts[-1], timedelta(seconds=spec.failure_policy.start_timeout_seconds)
    if not has_run(status):
        # An earlier attempt that gave its nodes back has used some of the time.
        freed = [each for each in status.attempts if each.failure and lacks_nodes(each)] if lacks_nodes(attempt) else []
        return attempt.start_time + timeout - timedelta(seconds=(status.active_seconds or 0) if freed else 0)
    return None if lacks_nodes(attempt) else (attempt.placed_time or attempt.start_time) + timeout
