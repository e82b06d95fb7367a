"""Grows a job that has too few pods back, once placeholders show that there is room and a restart is worth its time."""

from datetime import datetime, timedelta

from qlorajob.api.spec import Spec
from qlorajob.api.status import Status
from qlorajob.diagnosis.pods import Pod
from qlorajob.lifecycle import waiting

_LEAST_TRAINING = timedelta(seconds=30)
_SETTLING = timedelta(seconds=10)
_MEMORY_OF_GROWTHS = timedelta(hours=6)


def pods_wanted(spec: Spec, status: Status, now: datetime) -> int:
    """Return how many more pods the job would restart for at this moment.

    An attempt first trains for as long as it took to load, and twice as long for each recent growth, so that nodes
    which come and go cannot keep the job restarting.
    """
    attempt = status.attempts[-1]
    if attempt.end_time or attempt.stopped_for or attempt.queued or not (attempt.training_time and attempt.pods):
        return 0
    loading = attempt.training_time - (attempt.running_time or attempt.training_time)
    growths = sum(each.stopped_for == "Grown" and _is_recent(each.end_time, now) for each in status.attempts)
    if now < attempt.training_time + max(loading, _LEAST_TRAINING) * 2**growths:
        return 0
    missing, left = (
        max(0, spec.distributed.pods - attempt.pods),
        status.progress.eta_seconds if status.progress else None,
    )
    is_worth_it = left is None or timedelta(seconds=left * missing / spec.distributed.pods) > loading
    return missing if is_worth_it else 0


def pods_gained(spec: Spec, wanted: int, placeholders: list[Pod], now: datetime) -> int:
    """Return by how many pods to grow now. With room for only some, the job waits a while for the others."""
    running = (pod for pod in placeholders if pod.alive and not pod.node_silent and not pod.deletion_deadline)
    settled = [pod.started_at for pod in running if pod.started_at and now >= pod.started_at + _SETTLING]
    if len(settled) >= wanted or (settled and now >= max(settled) + waiting.patience(spec)):
        return min(len(settled), wanted)
    return 0


def _is_recent(time: datetime | None, now: datetime) -> bool:
    return time is not None and now - time < _MEMORY_OF_GROWTHS
