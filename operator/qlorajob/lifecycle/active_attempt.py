"""Decides what to do about an attempt that has not ended."""

import dataclasses
from datetime import datetime, timedelta

from qlorajob.api.job import QLoraJob
from qlorajob.api.spec import Spec
from qlorajob.api.status import Failure, Phase, Status, StopReason
from qlorajob.diagnosis import verdict
from qlorajob.lifecycle import assess, facts, growth, outcomes, queueing, reports, shape, teardown, waiting
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.model import POLL, Action, Decision, HoldRoom, Observed, StartAttempt

_LONGEST_POLL = timedelta(minutes=1)


def decide(job: QLoraJob, observed: Observed, now: datetime) -> Decision:
    """Return the new status and the actions for a job whose last attempt has not ended."""
    status = shape.adopted(job.spec, job.status, observed.gang.size if observed.gang else None)
    status = waiting.with_placements(queueing.followed(status, observed, now), observed.pods, now)
    spec = shape.in_force(job.spec, status)
    state = assess.assess(spec, status, observed, now)
    status = reports.copied(status, observed)
    attempt = status.attempts[-1]
    if isinstance(state, assess.Succeeded):
        return Decision(outcomes.succeed(spec, status, state.completion, now))
    # A failure before the request to stop is real. A failure after it is only the effect of stopping.
    if why := attempt.stopped_for or _reason_to_stop(job.spec, status, state, now):
        return _stop(spec, status, why, observed, now)

    def failure(found: verdict.Verdict) -> Failure:
        return verdict.failure(found, facts.of(spec, status))

    match state:
        case assess.Queued():
            return queueing.in_queue(status, observed, now)
        case assess.Starting(obstacle, deadline):
            status = starting(status, failure(obstacle) if obstacle else None, now)
            actions: list[Action] = [] if observed.gang or attempt.pods_seen else [StartAttempt(attempt.number)]
            return Decision(status, actions, _next_look(spec, status, deadline, now))
        case assess.PartlyPlaced(obstacle):
            assert attempt.pods_placed
            said = "".join(f" ({line})" for line in failure(obstacle).evidence[:1]) if obstacle else ""
            reason = f"Only {attempt.pods_placed} of {job.spec.distributed.pods} pods could be placed{said}."
            return _stop(spec, shape.resized(status, attempt.pods_placed, reason), "Shrunk", observed, now)
        case assess.Running():
            return _running(dataclasses.replace(job, status=status), observed, now)
        case assess.Failed(found):
            status = outcomes.after_failure(spec, status, failure(found), observed.pods, now)
            return Decision(status, teardown.abort_actions(observed, attempt.number, now), POLL)


def starting(status: Status, obstacle: Failure | None, now: datetime) -> Status:
    """Return the status of a job whose pods are starting, with the obstacle if there is one."""
    phase = Phase.PENDING if status.attempt == 1 else Phase.RESTARTING
    if obstacle is None:
        return with_phase(status, phase, f"The pods of attempt {status.attempt} are starting.", now)
    sentences = [obstacle.message, *(f"({line})" for line in obstacle.evidence)]
    if waiting.lacks_nodes(status.attempts[-1]):
        if avoided := status.remedies and status.remedies.avoided_nodes:
            sentences.append(f"The pods stay off {', '.join(avoided)}.")
        if waiting.has_run(status):
            sentences.append("The job has run before, so it waits for as long as that takes.")
    return with_phase(status, phase, " ".join([*sentences, obstacle.fix]), now, reason=obstacle.reason)


def _next_look(spec: Spec, status: Status, deadline: datetime | None, now: datetime) -> timedelta:
    """Events are polled and not watched, and less often the longer the job has waited."""
    waits = [max(POLL, (now - status.attempts[-1].start_time) / 2), _LONGEST_POLL]
    waits += [deadline - now] if deadline else []
    if limit := spec.active_deadline_seconds:
        waits.append(timedelta(seconds=limit - outcomes.active_seconds(status, now)))
    return min(waits)


def _running(job: QLoraJob, observed: Observed, now: datetime) -> Decision:
    """Follow an attempt whose pods run, and grow it if it has too few."""
    spec, attempt = job.spec, job.status.attempts[-1]
    if not all(pod.started for pod in observed.pods):  # a failure is being looked into, and not all pods have run
        return Decision(job.status, [], POLL / 3)
    ready = spec.script is not None or (attempt.last_step or 0) > (attempt.from_step or 0)
    status = job.status.with_last_attempt(
        running_time=attempt.running_time or now, training_time=attempt.training_time or (now if ready else None)
    )
    message = "The pods are running." if ready else "The pods are loading the model and the data."
    if (pods := attempt.pods or 0) < spec.distributed.pods:
        message += f" The job has {pods} of its {spec.distributed.pods} pods, and grows back once there is room."
    status = with_phase(status, Phase.RUNNING, message, now, ready=ready)
    if any(pod.failed for pod in observed.pods):
        return Decision(status, [], POLL / 3)
    wanted = growth.pods_wanted(spec, status, now)
    if gained := growth.pods_gained(spec, wanted, observed.placeholders or [], now):
        reason = f"There is room for {pods + gained} of {spec.distributed.pods} pods again."
        return _stop(spec, shape.resized(status, pods + gained, reason), "Grown", observed, now)
    return Decision(status, [HoldRoom(wanted)] if wanted and observed.placeholders is None else [], POLL)


def _reason_to_stop(spec: Spec, status: Status, state: assess.State, now: datetime) -> StopReason | None:
    if isinstance(state, assess.Failed):
        return None
    if spec.active_deadline_seconds and outcomes.active_seconds(status, now) >= spec.active_deadline_seconds:
        return "DeadlineExceeded"
    if spec.suspend:
        return "Suspended"
    last_step = status.attempts[-1].last_step
    only_exports = last_step is not None and status.progress is not None and last_step == status.progress.total_steps
    if status.rejected_edit or only_exports:
        return None
    return "Edited" if shape.is_edited(spec, status, counting_pod=isinstance(state, assess.Starting)) else None


def _stop(spec: Spec, status: Status, why: StopReason, observed: Observed, now: datetime) -> Decision:
    """Stop the pods gracefully, and close the attempt once they have ended."""
    status = status.with_last_attempt(stopped_for=why)
    if not teardown.is_complete(observed, now):
        status = with_phase(
            status, status.phase or Phase.PENDING, "The pods are saving a checkpoint and stopping.", now
        )
        return Decision(status, teardown.graceful_actions(observed, status.attempts[-1].number, now), POLL)
    if why == "DeadlineExceeded":
        return Decision(outcomes.deadline_exceeded(spec, status, now))
    return Decision(outcomes.close_attempt(status, now), wake_after=timedelta())
