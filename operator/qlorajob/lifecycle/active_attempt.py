"""Decides what to do about an attempt that has not ended."""

from datetime import datetime, timedelta
from typing import Literal

from qlorajob.api.job import QLoraJob
from qlorajob.api.spec import Spec
from qlorajob.api.status import DroppedOptimisation, Failure, Phase, Progress, Status, Straggler
from qlorajob.diagnosis import redaction, verdict
from qlorajob.lifecycle import assess, facts, outcomes, remedies, teardown
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.model import POLL, Action, Decision, Observed, StartAttempt
from qlorajob_supervisor.protocol.records import DroppedFastPath, ProgressRecord, WarningsRecord

_LONGEST_POLL = timedelta(minutes=1)
_MOST_DROPPED = 16


def decide(job: QLoraJob, observed: Observed, now: datetime) -> Decision:
    """Return the new status and the actions for a job whose last attempt has not ended."""
    spec, status = remedies.applied(job.spec, job.status.remedies), job.status
    if status.attempts[-1].queued and not (observed.gang and observed.gang.suspended):
        status = status.with_last_attempt(queued=None, start_time=now)
    state = assess.assess(spec, status.attempts[-1], observed, now)
    status = _with_progress(spec, status, observed)
    attempt = status.attempts[-1]
    if isinstance(state, assess.Succeeded):
        return Decision(outcomes.succeed(spec, status, state.completion, now))
    if isinstance(state, assess.Queued):
        status = status.with_last_attempt(queued=True)
    # A failure before the request to stop is real. A failure after it is only the effect of stopping.
    if why := attempt.stopped_for or (None if isinstance(state, assess.Failed) else _reason_to_stop(spec, status, now)):
        return _stop(spec, status.with_last_attempt(stopped_for=why), observed, now)

    def failure(found: verdict.Verdict) -> Failure:
        return verdict.failure(found, facts.of(spec, status))

    match state:
        case assess.Queued():
            return Decision(with_phase(status, Phase.SUSPENDED, "The job waits for Kueue.", now, reason="Queued"))
        case assess.Starting(obstacle):
            status = waiting(status, failure(obstacle) if obstacle else None, now)
            waited = now - attempt.start_time
            left = timedelta(seconds=spec.failure_policy.start_timeout_seconds) - waited
            if limit := spec.active_deadline_seconds:
                left = min(left, timedelta(seconds=limit - outcomes.active_seconds(status, now)))
            actions: list[Action] = [] if observed.gang or attempt.pods_seen else [StartAttempt(attempt.number)]
            # Events are polled and not watched, and less often the longer the job has waited.
            return Decision(status, actions, min(max(POLL, waited / 2), _LONGEST_POLL, left))
        case assess.Running():
            status = status.with_last_attempt(running_time=attempt.running_time or now)
            ready = spec.script is not None or (attempt.last_step or 0) > (attempt.from_step or 0)
            message = "The pods are running." if ready else "The pods are loading the model and the data."
            poll = POLL / 3 if any(pod.failed for pod in observed.pods) else POLL
            return Decision(with_phase(status, Phase.RUNNING, message, now, ready=ready), [], poll)
        case assess.Failed(found):
            status = outcomes.after_failure(spec, status, failure(found), observed.pods, now)
            return Decision(status, teardown.abort_actions(observed, attempt.number, now), POLL)


def waiting(status: Status, obstacle: Failure | None, now: datetime) -> Status:
    """Return the status of a job whose pods are starting, with the obstacle if there is one."""
    phase = Phase.PENDING if status.attempt == 1 else Phase.RESTARTING
    if obstacle is None:
        return with_phase(status, phase, f"The pods of attempt {status.attempt} are starting.", now)
    message = " ".join([obstacle.message, *(f"({line})" for line in obstacle.evidence), obstacle.fix])
    return with_phase(status, phase, message, now, reason=obstacle.reason)


def _reason_to_stop(spec: Spec, status: Status, now: datetime) -> Literal["Suspended", "DeadlineExceeded"] | None:
    if spec.active_deadline_seconds and outcomes.active_seconds(status, now) >= spec.active_deadline_seconds:
        return "DeadlineExceeded"
    return "Suspended" if spec.suspend else None


def _stop(spec: Spec, status: Status, observed: Observed, now: datetime) -> Decision:
    """Stop the pods gracefully, and close the attempt once they have ended."""
    attempt = status.attempts[-1]
    if not teardown.is_complete(observed, now):
        status = with_phase(
            status, status.phase or Phase.PENDING, "The pods are saving a checkpoint and stopping.", now
        )
        return Decision(status, teardown.graceful_actions(observed, attempt.number, now), POLL)
    if attempt.stopped_for == "DeadlineExceeded":
        return Decision(outcomes.deadline_exceeded(spec, status, now))
    return Decision(outcomes.close_attempt(status, now), wake_after=timedelta())


def _with_progress(spec: Spec, status: Status, observed: Observed) -> Status:
    """Copy the latest progress, the warnings and the guard's corrections from the pods' logs into the status."""
    last = status.attempts[-1]
    records = [record for pod in observed.pods for record in pod.log.records.values()]
    corrections = [*status.corrections, *(name for record in records for name in record.corrections or ())]
    status = status.changed(corrections=list(dict.fromkeys(corrections)))
    status = status.with_last_attempt(pods_seen=sorted({*last.pods_seen, *(pod.index for pod in observed.pods)}))
    if told := next((record for record in records if isinstance(record, WarningsRecord)), None):
        status = outcomes.with_warnings(status, told.warnings)
    reports = (record for record in records if isinstance(record, ProgressRecord))
    report = max(reports, key=lambda report: (report.step, report.checkpoint_step or 0), default=None)
    if report is None or report.step < (last.last_step or 0):
        return status
    if report.optimisations_dropped is not None:
        status = status.changed(optimisations_dropped=_cleaned(report.optimisations_dropped) or None)
    straggler = _straggler(spec, report, observed)
    status = status.changed(straggler=straggler).with_last_attempt(straggler=straggler or last.straggler)
    uncheckpointed = report.uncheckpointed_layers
    return status.changed(progress=Progress.model_validate(report.to_wire())).with_last_attempt(
        last_step=report.step,
        micro_batch_size=report.micro_batch_size or last.micro_batch_size,
        micro_batch_tokens=report.micro_batch_tokens or last.micro_batch_tokens,
        longest_example_tokens=report.longest_example_tokens or last.longest_example_tokens,
        uncheckpointed_layers=last.uncheckpointed_layers if uncheckpointed is None else uncheckpointed,
        from_step=last.from_step if report.from_step is None else report.from_step,
        checkpoint_step=report.checkpoint_step or last.checkpoint_step,
    )


def _straggler(spec: Spec, report: ProgressRecord, observed: Observed) -> Straggler | None:
    """Return the rank that the trainer has found to hold the others back, with its pod and node."""
    if report.straggler_rank is None or report.straggler_slowdown is None:
        return None
    index = report.straggler_rank // spec.distributed.ranks_per_pod
    name, node = next(((pod.name, pod.node) for pod in observed.pods if pod.index == index), (None, None))
    return Straggler(rank=report.straggler_rank, slowdown=report.straggler_slowdown, pod=name, node=node)


def _cleaned(dropped: list[DroppedFastPath]) -> list[DroppedOptimisation]:
    """Shorten the reasons and redact secrets in them, because a reason may quote a library's error."""
    return [
        DroppedOptimisation(name=redaction.clean(each.name, 64), reason=redaction.clean(each.reason, 256))
        for each in dropped[:_MOST_DROPPED]
    ]
