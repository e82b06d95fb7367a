"""Updates the status when an attempt ends, with success, a remedy, a retry or the job's failure."""

from datetime import datetime

from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.api.status import Failure, Phase, Remedies, Result, Status
from qlorajob.diagnosis import redaction, verdict
from qlorajob.diagnosis.catalogue import Then, causes
from qlorajob.diagnosis.pods import Pod
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.lifecycle import facts, recurrence, remedies, retries, shape, waiting
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.planning.findings import Finding, summary
from qlorajob_supervisor.protocol.records import CompleteRecord

_MOST_WARNINGS, _LONGEST_WARNING = 32, 768


def active_seconds(status: Status, now: datetime) -> int:
    """Return the time that all attempts have taken so far, without the time spent in a queue."""
    last = status.attempts[-1] if status.attempts else None
    current = (now - last.start_time).total_seconds() if last and last.end_time is None and not last.queued else 0
    return (status.active_seconds or 0) + max(0, int(current))


def close_attempt(status: Status, now: datetime, failure: Failure | None = None) -> Status:
    """Mark the last attempt as ended, unless it already is."""
    if not status.attempts or status.attempts[-1].end_time:
        return status
    status = status.changed(active_seconds=active_seconds(status, now), straggler=None)
    return status.with_last_attempt(end_time=now, pods_seen=[], queued=None, failure=failure)


def succeed(spec: Spec, status: Status, completion: CompleteRecord | None, now: datetime) -> Status:
    """Mark the job as succeeded, with the result that the trainer reported."""
    status = close_attempt(status, now)
    if completion:
        status = with_warnings(status.changed(result=Result.model_validate(completion.to_wire())), completion.warnings)
    message = "The script has ended on every pod." if spec.script else "The adapter is in the output."
    return with_phase(status, Phase.SUCCEEDED, message, now)


def with_warnings(status: Status, warnings: list[str] | None) -> Status:
    """Put the trainer's warnings in the result. They quote the user's data, so they are shortened and redacted."""
    cleaned = [redaction.clean(warning, _LONGEST_WARNING) for warning in (warnings or [])[:_MOST_WARNINGS]]
    if not (cleaned or status.result):
        return status
    return status.changed(result=(status.result or Result()).model_copy(update={"warnings": cleaned or None}))


def after_failure(spec: Spec, status: Status, failure: Failure, pods: list[Pod], now: datetime) -> Status:
    """Record an attempt's failure. Then apply a remedy, wait again, count a retry or fail the job, in that order."""
    failure = recurrence.judged(spec, status, failure)
    status = close_attempt(status, now, failure)
    so_far, policy = status.remedies or Remedies(), spec.failure_policy
    remedy = remedies.find(spec, so_far, status.attempts, pods) if policy.remediate else None
    if remedy:
        status = status.changed(remedies=so_far.model_copy(update=remedy.changes))
        status, outlook = status.with_last_attempt(remedy=remedy.description), remedy.description
    elif _has_too_few_pods(spec, status):
        assert status.applied
        outlook = f"The model needs more pods than {spec.distributed.pods} to fit in their memory."
        status = shape.resized(status, status.applied.pods, outlook).changed(fewest_pods=spec.distributed.pods + 1)
        status = status.with_last_attempt(remedy=outlook)
    elif _may_wait_again(spec, status):
        outlook = "The job frees the nodes that it holds, and tries again."
    elif (count := retries.retries_after(status, policy.max_retries)) is not None:
        status = recurrence.with_gpus_rotated(spec, status.changed(retries=count), failure)
        outlook = "The job restarts once its pods have stopped."
    else:
        return fail(status, _original_cause(status) or failure, now)
    return with_phase(status, Phase.RESTARTING, f"{failure.message} {outlook}", now, reason=failure.reason)


def deadline_exceeded(spec: Spec, status: Status, now: datetime) -> Status:
    """Fail the job for running past `activeDeadlineSeconds`."""
    suspect = Suspect(Reason.DEADLINE_EXCEEDED, Weight.FATAL_CAUSE)
    return fail(status, verdict.failure(verdict.Verdict(suspect), facts.of(spec, status)), now)


def fail(status: Status, failure: Failure, now: datetime) -> Status:
    """Mark the job as failed for good."""
    status = close_attempt(status, now, failure).changed(failure=failure)
    return with_phase(status, Phase.FAILED, failure.message, now, reason=failure.reason)


def fail_as_invalid(status: Status, findings: list[Finding], now: datetime) -> Status:
    """Fail the job for mistakes in its spec."""
    suspect = Suspect(Reason.INVALID_SPEC, Weight.FATAL_CAUSE, detail=summary(findings), evidence=[*map(str, findings)])
    return fail_unstarted(status, suspect, now)


def fail_unstarted(status: Status, suspect: Suspect, now: datetime) -> Status:
    """Fail the job for a cause that needs no pod to show it."""
    failure = verdict.failure(verdict.Verdict(suspect), verdict.JobFacts(is_saved_log=False))
    return fail(status.changed(waiting_for=None), failure, now)


def _has_too_few_pods(spec: Spec, status: Status) -> bool:
    """Tell whether a job that has shrunk lacks memory because its shards have become too large."""
    failure, asked = status.attempts[-1].failure, status.applied.pods if status.applied else 0
    is_sharded = spec.distributed.strategy != "ddp" and spec.distributed.pods < asked
    return is_sharded and failure is not None and failure.reason == remedies.lack_of_memory(spec)


def _may_wait_again(spec: Spec, status: Status) -> bool:
    """Tell whether the last attempt ended only so as not to hold nodes while its other pods had none."""
    last = status.attempts[-1]
    if not (last.failure and causes()[last.failure.reason].then == Then.WAIT and waiting.lacks_nodes(last)):
        return False
    return waiting.has_run(status) or (status.active_seconds or 0) < spec.failure_policy.start_timeout_seconds


def _original_cause(status: Status) -> Failure | None:
    """Return the earlier node fault, if the pods could not be scheduled only because they had to avoid that node."""
    placed = [each for each in status.attempts if not (each.failure and each.failure.reason == Reason.UNSCHEDULABLE)]
    cause = placed[-1].failure if placed and placed[-1].remedy else None
    return cause if cause and cause.reason in (*remedies.NODE_FAULTS, *remedies.START_FAULTS) else None
