"""Derives the phase's conditions. This is the only place that sets them."""

from datetime import datetime

from qlorajob.api.status import Condition, Phase, Status


def with_phase(
    status: Status, phase: Phase, message: str, now: datetime, *, reason: str | None = None, ready: bool = False
) -> Status:
    """kstatus reads Stalled as failed and Reconciling as in progress, so a sync waits for the risky start only."""
    succeeded, failed = phase is Phase.SUCCEEDED, phase is Phase.FAILED
    suspended = phase is Phase.SUSPENDED
    holds = {
        "Ready": ready or succeeded,
        "Reconciling": not (ready or succeeded or failed or suspended),
        "Stalled": failed,
        "Complete": succeeded,
        "Failed": failed,
        "Finished": succeeded or failed,
        "Suspended": suspended,
    }
    if suspended:
        del holds["Ready"]  # kstatus would take a false one for work in progress, and hold the sync
    before = {(condition.type, condition.status == "True"): condition for condition in status.conditions}
    conditions = [
        Condition(
            type=name,
            status="True" if value else "False",
            reason=reason or phase.value,
            message=message if value else "",
            last_transition_time=before[name, value].last_transition_time if (name, value) in before else now,
        )
        for name, value in holds.items()
    ]
    return status.changed(phase=phase, reason=reason, message=message, conditions=conditions)
