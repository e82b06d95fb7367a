"""Computes a job's next status and actions from its manifest, what is observed of it and the time."""

import dataclasses
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.api.reasons import Reason
from qlorajob.api.status import Attempt, Images, Phase, Status
from qlorajob.diagnosis import verdict
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.lifecycle import active_attempt, outcomes, retries, teardown
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.model import POLL, Decision, DeleteAttempt, Observed, StartAttempt
from qlorajob.planning.findings import Finding, InvalidJob
from qlorajob.planning.validation import validate

KEPT_ATTEMPTS = 10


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
        return _decide_finished(manifest, status, observed, now)
    forgotten = [DeleteAttempt(number) for number in observed.kept_attempts if number < status.attempts[0].number]
    return dataclasses.replace(decision, actions=[*decision.actions, *forgotten])


def _decide_unfinished(
    manifest: Mapping[str, Any], status: Status, observed: Observed, defaults: ClusterDefaults, now: datetime
) -> Decision:
    try:
        job = validate(manifest, status, defaults)
    except InvalidJob as invalid:
        return _decide_invalid(manifest, status, observed, invalid.findings, now)
    attempt = status.attempts[-1] if status.attempts else None
    if attempt and attempt.end_time is None:
        return active_attempt.decide(job, observed, now)
    if attempt and not teardown.is_complete(observed, now):
        return Decision(status, teardown.abort_actions(observed, attempt.number, now), POLL)
    return _between_attempts(job, defaults, now)


def _between_attempts(job: QLoraJob, defaults: ClusterDefaults, now: datetime) -> Decision:
    """Start the next attempt, unless the job is out of time, suspended or still in its back-off."""
    status, limit = job.status, job.spec.active_deadline_seconds
    if limit and outcomes.active_seconds(status, now) >= limit:
        return Decision(outcomes.deadline_exceeded(job.spec, status, now))
    if job.spec.suspend:
        return Decision(with_phase(status, Phase.SUSPENDED, "The job is suspended, and holds no GPUs.", now))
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
        images=status.images or Images(trainer=defaults.trainer_image, supervisor=defaults.supervisor_image),
    )
    return Decision(active_attempt.waiting(status, None, now), [StartAttempt(number)], POLL)


def _decide_invalid(
    manifest: Mapping[str, Any], status: Status, observed: Observed, findings: list[Finding], now: datetime
) -> Decision:
    """Fail a job whose spec is invalid, unless the mistake cannot affect the attempt that is running."""
    attempt = status.attempts[-1] if status.attempts else None
    if attempt and attempt.end_time is None and observed.gang and all(f.path.startswith("spec.pod.") for f in findings):
        # `spec.pod` applies from the next attempt, so a mistake there must not end this one.
        return active_attempt.decide(
            validate({**manifest, "spec": {**manifest["spec"], "pod": {}}}, status), observed, now
        )
    detail = f"{findings[0]} (and {len(findings) - 1} more)" if findings[1:] else str(findings[0])
    suspect = Suspect(Reason.INVALID_SPEC, Weight.FATAL_CAUSE, detail=detail, evidence=[*map(str, findings)])
    return Decision(
        outcomes.fail(status, verdict.failure(verdict.Verdict(suspect), verdict.JobFacts(is_saved_log=False)), now)
    )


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
