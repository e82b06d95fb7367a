"""Derives a status's conditions from its phase. No other module sets them."""

from datetime import datetime

from qlorajob.api.status import Condition, Phase, Status


def with_phase(
    status: Status,
    phase: Phase,
    message: str,
    now: datetime,
    *,
    reason: str | None = None,
    ready: bool = False,
    waiting: bool = False,
) -> Status:
    """Return the status with a new phase and the conditions that follow from it.

    GitOps tools that use kstatus read Stalled as failed and Reconciling as in progress. A job is Ready once it trains,
    so that a sync waits for its start and not for the whole run. For the same reason, a job that is `waiting` for
    another job's whole run is not in progress.
    """
    succeeded, failed = phase is Phase.SUCCEEDED, phase is Phase.FAILED
    suspended = phase is Phase.SUSPENDED
    holds = {
        "Ready": ready or succeeded,
        "Reconciling": not (ready or succeeded or failed or suspended or waiting),
        "Stalled": failed,
        "Complete": succeeded,
        "Failed": failed,
        "Finished": succeeded or failed,
        "Suspended": suspended,
        **({"Waiting": True} if waiting else {}),
    }
    if suspended or waiting:
        del holds["Ready"]  # kstatus would read Ready=False as work in progress, and block the sync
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
    return status.changed(phase=phase, reason=reason and str(reason), message=message, conditions=conditions)
