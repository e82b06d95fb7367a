"""Follows Kueue's decisions about an attempt's Job.

A Job that Kueue has suspended is kept, since its Workload holds the place in the queue, the back-off and any
deactivation. When Kueue admits it again, the same attempt starts anew from the last checkpoint.
"""

from datetime import datetime

from qlorajob.api.status import Phase, Status
from qlorajob.lifecycle import outcomes, retries, teardown, waiting
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.model import POLL, Decision, Observed

_SINCE_ADMISSION = (
    *("pods_placed", "placed_time", "running_time", "training_time"),
    *("from_step", "last_step", "checkpoint_step", "queued"),
)


def followed(status: Status, observed: Observed, now: datetime) -> Status:
    """Mark the last attempt as queued or as admitted, if Kueue has changed its Job."""
    attempt, gang = status.attempts[-1], observed.gang
    if gang and gang.suspended:
        if attempt.queued or not (attempt.pods_seen or observed.pods):
            return status.with_last_attempt(queued=True)
        status = status.changed(active_seconds=outcomes.active_seconds(status, now), straggler=None)
        return status.with_last_attempt(queued=True, preemptions=(attempt.preemptions or 0) + 1)
    if not attempt.queued or (attempt.preemptions and not _can_start_again(observed, now)):
        return status
    counted = None if retries.saved_steps(attempt) else status.retries
    status = status.changed(has_run=waiting.has_run(status) or None, retries=counted)
    return status.with_last_attempt(**dict.fromkeys(_SINCE_ADMISSION), pods_seen=[], start_time=now)


def in_queue(status: Status, observed: Observed, now: datetime) -> Decision:
    """Return the decision for a job whose Job Kueue holds, which is to do nothing."""
    if teardown.has_leaving_pods(observed, now):
        message = "Kueue has suspended the job. Its pods are saving a checkpoint and stopping."
        return Decision(with_phase(status, Phase.RESTARTING, message, now, reason="Preempted"), wake_after=POLL)
    return Decision(with_phase(status, Phase.SUSPENDED, "The job waits for Kueue.", now, reason="Queued"))


def _can_start_again(observed: Observed, now: datetime) -> bool:
    """Tell whether the Job will start all its pods anew. It never repeats one that has ended by itself."""
    gang = observed.gang
    if gang is None or teardown.has_leaving_pods(observed, now):
        return False
    return not gang.failed_indexes and len(gang.completed_indexes) in (0, gang.size)
