"""Computes a job's next status and actions from its manifest, what is observed of it and the time."""

import dataclasses
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.api.reasons import Reason
from qlorajob.api.status import Attempt, Images, Phase, Status
from qlorajob.diagnosis import redaction
from qlorajob.lifecycle import active_attempt, growth, outcomes, queueing, retries, shape, teardown, upstream, waiting
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.model import POLL, Decision, DeleteAttempt, Observed, ReleaseRoom, StartAttempt
from qlorajob.planning.findings import Finding, InvalidJob, summary
from qlorajob.planning.validation import validate

KEPT_ATTEMPTS = 10
_LONGEST_FINDING = 500


def decide(
    manifest: Mapping[str, Any], status: Status, observed: Observed, defaults: ClusterDefaults, now: datetime
) -> Decision:
    """Return the job's new status and the actions to take.

    The function is pure and level-triggered. The same arguments give the same decision, whatever led to them.
    """
    metadata = manifest.get("metadata")
    status = status.changed(observed_generation=metadata.get("generation", 1) if isinstance(metadata, dict) else 1)
    decision = Decision(status) if status.finished else _decide_unfinished(manifest, status, observed, defaults, now)
    status = decision.status
    if status.finished:
        decision = _decide_finished(manifest, status, observed, now)
    else:
        first = status.attempts[0].number if status.attempts else 0
        forgotten = [DeleteAttempt(number) for number in observed.kept_attempts if number < first]
        decision = dataclasses.replace(decision, actions=[*decision.actions, *forgotten])
    if observed.placeholders is not None and not _needs_room(manifest, status, now):
        return dataclasses.replace(decision, actions=[ReleaseRoom(), *decision.actions])
    return decision


def _needs_room(manifest: Mapping[str, Any], status: Status, now: datetime) -> bool:
    """Tell whether the placeholders stay. For a job that grows, they do until its next attempt begins."""
    if status.finished or status.rejected_edit or status.phase is Phase.SUSPENDED or not status.attempts:
        return False
    return status.attempts[-1].stopped_for == "Grown" or growth.pods_wanted(validate(manifest).spec, status, now) > 0


def _decide_unfinished(
    manifest: Mapping[str, Any], status: Status, observed: Observed, defaults: ClusterDefaults, now: datetime
) -> Decision:
    try:
        job = validate(manifest, status.changed(rejected_edit=None), defaults)
    except InvalidJob as invalid:
        if not (unedited := _without_edits(manifest, status, invalid.findings)):
            return Decision(outcomes.fail_as_invalid(status, invalid.findings, now))
        job = unedited
    status, attempt = job.status, status.attempts[-1] if status.attempts else None
    if attempt and attempt.end_time is None:
        if status.rejected_edit and not observed.gang and not attempt.pods_seen:
            status = status.with_last_attempt(stopped_for="Edited")  # its objects cannot be made from this spec
        return active_attempt.decide(dataclasses.replace(job, status=status), observed, now)
    if attempt and attempt.failure and observed.gang and observed.gang.suspended and not job.spec.suspend:
        return queueing.in_queue(status, observed, now)  # a new Job would undo Kueue's decision about this one
    if attempt and not teardown.is_complete(observed, now):
        return Decision(status, teardown.abort_actions(observed, attempt.number, now), POLL)
    if not attempt:
        if not job.spec.suspend and (held := upstream.hold(job, observed.needs, now)):
            return held
        job = dataclasses.replace(job, status=upstream.followed(status, observed.needs, now))
    return _between_attempts(job, defaults, now)


def _between_attempts(job: QLoraJob, defaults: ClusterDefaults, now: datetime) -> Decision:
    """Start the next attempt, unless the job is out of time, suspended, wrongly edited or still in its back-off."""
    status, limit = job.status, job.spec.active_deadline_seconds
    if limit and outcomes.active_seconds(status, now) >= limit:
        return Decision(outcomes.deadline_exceeded(job.spec, status, now))
    if job.spec.suspend:
        status = status.changed(pods=None, pods_reason=None)  # it asks for all its pods when it resumes
        return Decision(with_phase(status, Phase.SUSPENDED, "The job is suspended, and holds no GPUs.", now))
    if status.rejected_edit:
        message = f"The job goes on once its spec is corrected. {status.rejected_edit}"
        return Decision(with_phase(status, Phase.RESTARTING, message, now, reason=Reason.INVALID_SPEC))
    if (
        status.attempts
        and (end := status.attempts[-1].end_time)
        and now < (due := end + retries.delay(status.attempts))
    ):
        if status.attempts[-1].failure is None or status.phase is Phase.SUSPENDED:
            status = with_phase(status, Phase.RESTARTING, "The job is about to resume.", now)
        return Decision(status, wake_after=due - now)
    number = (status.attempt or 0) + 1
    status = status.changed(
        attempt=number,
        attempts=[*status.attempts, Attempt(number=number, start_time=now)][-KEPT_ATTEMPTS:],
        has_run=waiting.has_run(status) or None,
        images=status.images or Images(trainer=defaults.trainer_image, supervisor=defaults.supervisor_image),
    )
    status = shape.for_new_attempt(job.spec, status)
    return Decision(active_attempt.starting(status, None, now), [StartAttempt(number)], POLL)


def _without_edits(manifest: Mapping[str, Any], status: Status, findings: list[Finding]) -> QLoraJob | None:
    """Return the job as it was, if an edit is what has made it invalid. A slip must not end days of training."""
    if not status.attempts:
        return None
    status = status.changed(rejected_edit=redaction.clean(summary(findings), _LONGEST_FINDING))
    try:
        return validate(shape.without_edits(manifest, status.attempts[-1]), status)
    except InvalidJob:
        return None


def _decide_finished(manifest: Mapping[str, Any], status: Status, observed: Observed, now: datetime) -> Decision:
    """Stop a finished job's remaining pods, and delete its attempts once their time to live has passed."""
    if not teardown.is_complete(observed, now):
        return Decision(status, teardown.abort_actions(observed, status.attempt or 0, now), POLL)
    # The spec is not validated here, because an invalid job is cleaned up too. The API server has checked the type.
    ttl = manifest["spec"].get("ttlSecondsAfterFinished") if observed.kept_attempts else None
    if ttl is None:
        return Decision(status)
    finished = next(condition for condition in status.conditions if condition.type == "Finished")
    left = finished.last_transition_time + timedelta(seconds=ttl) - now
    return (
        Decision(status, wake_after=left)
        if left > timedelta()
        else Decision(status, [*map(DeleteAttempt, observed.kept_attempts)])
    )
