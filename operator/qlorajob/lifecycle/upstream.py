"""Holds back a job's first attempt until the jobs that write what it starts from have succeeded."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from qlorajob.api.job import QLoraJob
from qlorajob.api.reasons import WAITING_FOR_ADAPTER, Reason
from qlorajob.api.status import AwaitedJob, Phase, Status
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.lifecycle import outcomes
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.model import Decision
from qlorajob.planning.chains import Link, Need

GRACE = timedelta(seconds=10)
"""How long after its creation a job expects others from the same file, which are created one at a time."""


def followed(status: Status, needs: Sequence[Need], now: datetime) -> Status:
    """Record which jobs are waited for. A record outlives its job, so that a deletion is not taken for a success."""
    awaited = []
    for need in needs:
        before = _record(status, need)
        if (writer := deciding(need, before)) is None:
            awaited += [before.model_copy(update={"deleted": True})] if before else []
        elif writer.outcome is None or (before and writer.outcome == Phase.FAILED):
            since = before.since if before else now
            awaited.append(AwaitedJob(field=need.field, name=writer.name, uid=writer.key, since=since))
    return status.changed(waiting_for=awaited or None)


def deciding(need: Need, awaited: AwaitedJob | None = None) -> Link | None:
    """Return the writer that counts: an unfinished one, or else the last to finish.

    What had finished before a wait began is stale, and cannot end that wait.
    """

    def is_current(writer: Link) -> bool:
        if awaited is None or not writer.finished_at or writer.key == awaited.uid:
            return True
        return datetime.fromisoformat(writer.finished_at) >= awaited.since

    def precedence(writer: Link) -> tuple[bool, str, bool, bool]:
        return writer.outcome is None, writer.finished_at, writer.outcome == Phase.SUCCEEDED, not writer.is_suspended

    return max(filter(is_current, need.writers), key=precedence, default=None)


def hold(job: QLoraJob, needs: Sequence[Need], now: datetime) -> Decision | None:
    """Return the decision to wait or to fail, or None if the first attempt may start."""
    status, texts = followed(job.status, needs, now), job.spec.uri_texts()
    grace = _grace_left(job, now) if needs and not job.status.waiting_for else timedelta()
    for need in needs:
        if need.cycle:
            return Decision(outcomes.fail_as_invalid(status, [need.finding()], now))
        writer = deciding(need, _record(job.status, need))
        # Within the grace, a failed job may be about to get a successor.
        if writer and writer.failure and not grace:
            return Decision(_failed(status, writer.name, texts[need.field], *writer.failure, now))
    if status.waiting_for:
        suspended = {writer.key for need in needs for writer in need.writers if writer.is_suspended}
        message = " ".join(_about(each, texts[each.field], each.uid in suspended) for each in status.waiting_for)
        is_in_line = not any(each.deleted for each in status.waiting_for)
        return Decision(with_phase(status, Phase.PENDING, message, now, reason=WAITING_FOR_ADAPTER, waiting=is_in_line))
    if grace:
        wanted = " and ".join(texts[need.field] for need in needs)
        message = f"The job starts in a few seconds, unless another job that writes {wanted} is applied with it."
        return Decision(with_phase(status, Phase.PENDING, message, now), wake_after=grace)
    return None


def _record(status: Status, need: Need) -> AwaitedJob | None:
    return next((each for each in status.waiting_for or () if each.field == need.field), None)


def _grace_left(job: QLoraJob, now: datetime) -> timedelta:
    if job.created is None:
        return timedelta()
    # The conditions' times are the operator's own, so an API server whose clock is ahead cannot prolong the grace.
    began = min(job.created, now, *(condition.last_transition_time for condition in job.status.conditions))
    return max(timedelta(), began + GRACE - now)


def _about(awaited: AwaitedJob, wanted: str, is_suspended: bool) -> str:
    if awaited.deleted:
        return (
            f"The job {awaited.name} was deleted before it was seen to succeed, so this one waits for another job to "
            f"write {wanted}. To start from what is there now, delete this job and apply it again."
        )
    sentence = f"The job waits, without holding GPUs, for the job {awaited.name} to write {wanted}."
    return f"{sentence} That job is suspended." if is_suspended else sentence


def _failed(status: Status, name: str, wanted: str, reason: str, message: str, now: datetime) -> Status:
    detail = f"the job {name} has failed with {reason}, and this one was to start from its {wanted}"
    suspect = Suspect(Reason.UPSTREAM_FAILED, Weight.FATAL_CAUSE, detail=detail, evidence=[f"{name}: {message}"])
    return outcomes.fail_unstarted(status, suspect, now)
