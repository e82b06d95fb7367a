"""Works out which state the current attempt is in."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.api.status import Attempt, Status
from qlorajob.diagnosis import hangs, verdict
from qlorajob.diagnosis.kubelet import start_obstacle
from qlorajob.diagnosis.pods import Pod
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.diagnosis.verdict import Verdict
from qlorajob.lifecycle import shape, teardown, waiting
from qlorajob.lifecycle.model import Observed
from qlorajob.lifecycle.remedies import NODE_FAULTS
from qlorajob_supervisor.protocol.records import CompleteRecord, IdleRecord

# A pod that lost its peer can end before the pod that caused the failure has logged anything.
_WAIT_FOR_THE_CULPRIT = timedelta(seconds=6)
# A pod learns that it has no GPU once it has imported torch, which takes much longer on a busy node.
_WAIT_FOR_THE_OTHERS_GPUS = timedelta(seconds=30)
# A node can be silent while its pods train on, so it counts as lost only once the others have come to a halt.
_IDLE_SECONDS_BESIDE_A_SILENT_NODE = 60
_BY_A_SIGNAL = (Reason.TERMINATED, Reason.KILLED)
_FOR_WANT_OF_A_PEER = (Reason.RENDEZVOUS_FAILED, Reason.NETWORK_FAILURE, Reason.PEER_LOST)
_NO_NODE = Verdict(Suspect(Reason.UNSCHEDULABLE, Weight.KUBELET_FACT))


@dataclass(frozen=True)
class Queued:
    """The attempt is waiting for Kueue to admit it."""


@dataclass(frozen=True)
class Starting:
    """Some pods have not started yet. `obstacle` is what holds them up, if Kubernetes says."""

    obstacle: Verdict | None
    deadline: datetime | None


@dataclass(frozen=True)
class PartlyPlaced:
    """Some pods have waited too long for a node, and the job can go on with the others."""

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


State = Queued | Starting | PartlyPlaced | Running | Succeeded | Failed


def assess(spec: Spec, status: Status, observed: Observed, now: datetime) -> State:
    """Return the last attempt's state, given its pods and their logs. `spec` must be the one in force."""
    attempt, pods, gang = status.attempts[-1], observed.pods, observed.gang
    if gang and gang.managed_by:
        return _failed_for(Reason.QUEUE_UNSUPPORTED, f"its Job is managed by {gang.managed_by}")
    if attempt.queued:
        if gang is None:
            return _failed_for(Reason.DEQUEUED, "its Job no longer exists")
        if gang.suspended or teardown.has_leaving_pods(observed, now):
            return Queued()
        return _failed_for(Reason.PREEMPTED, "Kueue has admitted its Job again, but some of its pods had ended")
    completed = {pod.index for pod in pods if pod.succeeded} | set(gang.completed_indexes if gang else ())
    gone = _gone(attempt, observed) - completed
    if gone or any(pod.failed for pod in pods):
        return _failed(attempt, observed, gone, now)
    if len(completed) == spec.distributed.pods and not any(pod.alive for pod in pods):
        completion = next(filter(None, (pod.log.latest(CompleteRecord) for pod in pods)), None)
        if spec.script or completion:
            return Succeeded(completion)
        detail = "the pods ended without the trainer's completion record"
        return Failed(Verdict(Suspect(Reason.UNKNOWN, Weight.BARE_EXIT, detail=detail)))
    if len(completed | {pod.index for pod in pods if pod.started}) < spec.distributed.pods:
        return _starting(spec, status, observed, now)
    # Whatever a pod has printed, only time shows that it hangs. It may have caught the error, or merely quoted one.
    timeout = spec.failure_policy.stall_timeout_seconds
    if any(pod.node_silent for pod in pods):
        timeout = min(timeout, _IDLE_SECONDS_BESIDE_A_SILENT_NODE)
    if hangs.idle_seconds(pods) >= timeout and (found := verdict.diagnose_hang(pods)):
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


def _starting(spec: Spec, status: Status, observed: Observed, now: datetime) -> Starting | PartlyPlaced | Failed:
    """Return the state of an attempt whose pods have not all started."""
    attempt, obstacle = status.attempts[-1], _obstacle(observed)
    can_shrink = waiting.lacks_nodes(attempt) and (attempt.pods_placed or 0) >= shape.fewest_pods(spec, status)
    # Under Kueue, how long placed pods may wait for their peers is Kueue's to say.
    may_free_nodes = can_shrink or not (observed.gang and observed.gang.in_queue)
    placement = waiting.placement_deadline(spec, attempt) if may_free_nodes else None
    deadline = min(filter(None, [placement, waiting.start_deadline(spec, status)]), default=None)
    if deadline is None or now < deadline:
        return Starting(obstacle, deadline)
    if can_shrink:
        return PartlyPlaced(obstacle)
    if obstacle or deadline == placement:
        return Failed(obstacle or _NO_NODE)
    detail = (
        f"the pods did not start within {spec.failure_policy.start_timeout_seconds} s, and Kubernetes gives no reason"
    )
    late = next((pod for pod in observed.pods if not pod.started), None)
    return Failed(Verdict(Suspect(Reason.UNKNOWN, Weight.BARE_EXIT, detail=detail), late))


def _failed_for(reason: Reason, evidence: str) -> Failed:
    return Failed(Verdict(Suspect(reason, Weight.TAKEN_AWAY, evidence=[evidence])))


def _failed(attempt: Attempt, observed: Observed, gone: set[int], now: datetime) -> Failed | Running:
    """Diagnose a failure. Report the attempt as still running while the real cause may yet show."""
    pods = observed.pods
    found = verdict.diagnose(pods)
    if gone and (found is None or found.suspect.weight > Weight.TAKEN_AWAY):
        return _failed_for(Reason.EVICTED, f"pod {min(gone)} no longer exists")
    assert found, "a failed pod always has a suspect"
    if waiting.lacks_nodes(attempt) and found.suspect.reason in _FOR_WANT_OF_A_PEER:
        return Failed(_obstacle(observed) or _NO_NODE)
    first_end = min((pod.ended_at for pod in pods if pod.failed and pod.ended_at), default=None)
    # A node is to blame only if the pods on other nodes do not fail in the same way.
    peers_matter = found.suspect.weight >= Weight.UNKNOWN_EXCEPTION or found.suspect.reason in NODE_FAULTS
    wait = _WAIT_FOR_THE_OTHERS_GPUS if found.suspect.reason == Reason.GPU_UNAVAILABLE else _WAIT_FOR_THE_CULPRIT
    # The kubelet gives its reason for stopping a pod only with the pod's last phase, which follows the container's end.
    kubelet_may_tell = found.suspect.reason in _BY_A_SIGNAL and found.pod is not None and found.pod.phase == "Running"
    if first_end and now < first_end + wait and (kubelet_may_tell or (peers_matter and any(p.alive for p in pods))):
        return Running()
    return Failed(found)


def _obstacle(observed: Observed) -> Verdict | None:
    """Return what keeps a pod from starting, if its status or an event names it."""
    notes = [(pod.waiting, pod) for pod in observed.pods if pod.waiting and not pod.started]
    for note, pod in [*notes, *((warning, None) for warning in observed.warnings)]:
        if reason := start_obstacle(note):
            return Verdict(Suspect(reason, Weight.KUBELET_FACT, evidence=[str(note)]), pod)
    return None
