"""Works out which state the current attempt is in."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.api.status import Attempt
from qlorajob.diagnosis import hangs, verdict
from qlorajob.diagnosis.pods import Pod, start_obstacle
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.diagnosis.verdict import Verdict
from qlorajob.lifecycle.model import Observed
from qlorajob.lifecycle.remedies import NODE_FAULTS
from qlorajob_supervisor.protocol.records import CompleteRecord, IdleRecord

# A pod that lost its peer can end before the pod that caused the failure has logged anything.
_WAIT_FOR_THE_CULPRIT = timedelta(seconds=6)
# A pod learns that it has no GPU once it has imported torch, which takes much longer on a busy node.
_WAIT_FOR_THE_OTHERS_GPUS = timedelta(seconds=30)


@dataclass(frozen=True)
class Queued:
    """The attempt is waiting for Kueue to admit it."""


@dataclass(frozen=True)
class Starting:
    """Some pods have not started yet. `obstacle` is what holds them up, if Kubernetes says."""

    obstacle: Verdict | None


@dataclass(frozen=True)
class Running:
    """All pods have started, and the attempt has neither succeeded nor failed."""


@dataclass(frozen=True)
class Succeeded:
    """All pods have ended without an error. `completion` is the trainer's last record, which a script lacks."""

    completion: CompleteRecord | None


@dataclass(frozen=True)
class Failed:
    """The attempt has failed, for the cause in `verdict`."""

    verdict: Verdict


State = Queued | Starting | Running | Succeeded | Failed


def assess(spec: Spec, attempt: Attempt, observed: Observed, now: datetime) -> State:
    """Return the attempt's state, given its pods and their logs."""
    pods, policy = observed.pods, spec.failure_policy
    if observed.gang and observed.gang.suspended:
        if not pods and not attempt.pods_seen:
            return Queued()
        # If Kueue admitted this Job again, it would start only the pods that had not ended.
        return Failed(Verdict(Suspect(Reason.PREEMPTED, Weight.TAKEN_AWAY, evidence=["its Job was suspended"])))
    completed = {pod.index for pod in pods if pod.succeeded} | set(
        observed.gang.completed_indexes if observed.gang else ()
    )
    gone = _gone(attempt, observed) - completed
    if gone or any(pod.failed for pod in pods):
        return _failed(pods, gone, now)
    if len(completed) == spec.distributed.pods and not any(pod.alive for pod in pods):
        completion = next(filter(None, (pod.log.latest(CompleteRecord) for pod in pods)), None)
        if spec.script or completion:
            return Succeeded(completion)
        detail = "the pods ended without the trainer's completion record"
        return Failed(Verdict(Suspect(Reason.UNKNOWN, Weight.BARE_EXIT, detail=detail)))
    if len(completed | {pod.index for pod in pods if pod.started}) < spec.distributed.pods:
        obstacle = _obstacle(observed)
        if now < attempt.start_time + timedelta(seconds=policy.start_timeout_seconds):
            return Starting(obstacle)
        detail = f"the pods did not start within {policy.start_timeout_seconds} s, and Kubernetes gives no reason"
        late = next((pod for pod in pods if not pod.started), None)
        return Failed(obstacle or Verdict(Suspect(Reason.UNKNOWN, Weight.BARE_EXIT, detail=detail), late))
    # Whatever a pod has printed, only time shows that it hangs. It may have caught the error, or merely quoted one.
    if hangs.idle_seconds(pods) >= policy.stall_timeout_seconds and (found := verdict.diagnose_hang(pods)):
        return Failed(found)
    return Running()


def lead_pod(pods: list[Pod]) -> Pod | None:
    """Return the pod whose log is followed.

    While it makes progress the job is not hung, so the other logs need not be read.
    """
    running = (pod for pod in pods if pod.started and pod.alive and not pod.node_silent)
    return min(running, key=lambda pod: pod.index, default=None)


def needs_every_log(attempt: Attempt, observed: Observed) -> bool:
    """Tell whether a pod has failed, vanished or gone idle, so that all logs are needed for a diagnosis."""
    leader = lead_pod(observed.pods)
    in_trouble = any(pod.failed for pod in observed.pods) or bool(_gone(attempt, observed))
    return in_trouble or bool(leader and IdleRecord in leader.log.records)


def _gone(attempt: Attempt, observed: Observed) -> set[int]:
    """Return the indexes of the pods that once existed and no longer do."""
    existed = {*attempt.pods_seen, *(observed.gang.failed_indexes if observed.gang else ())}
    return existed - {pod.index for pod in observed.pods}


def _failed(pods: list[Pod], gone: set[int], now: datetime) -> Failed | Running:
    """Diagnose a failure. Report the attempt as still running while another pod may yet log the real cause."""
    found = verdict.diagnose(pods)
    if gone and (found is None or found.suspect.weight > Weight.TAKEN_AWAY):
        return Failed(
            Verdict(Suspect(Reason.EVICTED, Weight.TAKEN_AWAY, evidence=[f"pod {min(gone)} no longer exists"]))
        )
    assert found, "a failed pod always has a suspect"
    first_end = min((pod.ended_at for pod in pods if pod.failed and pod.ended_at), default=None)
    # A node is to blame only if the pods on other nodes do not fail in the same way.
    peers_matter = found.suspect.weight >= Weight.UNKNOWN_EXCEPTION or found.suspect.reason in NODE_FAULTS
    wait = _WAIT_FOR_THE_OTHERS_GPUS if found.suspect.reason == Reason.GPU_UNAVAILABLE else _WAIT_FOR_THE_CULPRIT
    if peers_matter and first_end and any(pod.alive for pod in pods) and now < first_end + wait:
        return Running()
    return Failed(found)


def _obstacle(observed: Observed) -> Verdict | None:
    """Return what keeps a pod from starting, if its status or an event names it."""
    notes = [(pod.waiting, pod) for pod in observed.pods if pod.waiting and not pod.started]
    for note, pod in [*notes, *((warning, None) for warning in observed.warnings)]:
        if reason := start_obstacle(note):
            return Verdict(Suspect(reason, Weight.KUBELET_FACT, evidence=[str(note)]), pod)
    return None
