"""Reads a pod's state from its Kubernetes object, and names the causes of failure that the state shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from qlorajob.api import names
from qlorajob.api.reasons import Reason
from qlorajob.diagnosis.log import Log
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob_supervisor.protocol.records import ExitRecord, StopRecord

_INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
_KILLED_EXIT_CODE = 137
_DISRUPTIONS = {
    "PreemptionByScheduler": Reason.PREEMPTED,
    "DeletionByPodGC": Reason.NODE_LOST,
}
_WAITING = {
    **dict.fromkeys(
        ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
        Reason.IMAGE_PULL_FAILED,
    ),
    "CreateContainerConfigError": Reason.CONFIG_MISSING,
}


@dataclass(frozen=True)
class Note:
    """A reason and a message from Kubernetes, as in an event, a condition or a container's state."""

    reason: str
    message: str = ""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.message else self.reason


@dataclass(frozen=True)
class Pod:
    """One pod of an attempt: its state in Kubernetes and its parsed log."""

    name: str
    index: int
    uid: str = ""
    node: str | None = None
    phase: str = "Pending"
    started: bool = False
    exit_code: int | None = None
    ended_at: datetime | None = None
    ending: Note | None = None
    """How its container ended. The message is the supervisor's termination message."""
    kubelet_failure: Note | None = None
    """The reason that the kubelet gives for a failed pod, such as an eviction for its use of disk."""
    waiting: Note | None = None
    """What keeps the pod from starting."""
    disruption: Note | None = None
    """Why the cluster is taking the pod away."""
    deletion_deadline: datetime | None = None
    """When its grace period ends, if it is being deleted."""
    node_silent: bool = False
    """True if the pod's node has stopped reporting."""
    abort_requested_at: datetime | None = None
    has_deadline: bool = False
    """True if the operator has set `activeDeadlineSeconds` to end the pod."""
    log: Log = field(default_factory=Log)

    @property
    def alive(self) -> bool:
        return self.phase not in ("Succeeded", "Failed") and self.exit_code is None

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and self.kubelet_failure is None and not self._oom_killed

    @property
    def failed(self) -> bool:
        return not self.succeeded and (not self.alive or self.deletion_deadline is not None)

    @property
    def _oom_killed(self) -> bool:
        return self.ending is not None and self.ending.reason == "OOMKilled"

    def suspect(self) -> Suspect | None:
        """Return the cause of failure that the pod's state shows, without looking at its log."""
        if self._oom_killed:
            detail = "the kernel killed a process for exceeding the pod's memory"
            return Suspect(Reason.HOST_OUT_OF_MEMORY, Weight.KUBELET_FACT, detail=detail, evidence=["OOMKilled"])
        failure = self.kubelet_failure
        if failure and failure.reason != "DeadlineExceeded":  # the deadline is how the operator stops a pod
            return Suspect(_kubelet_reason(failure), Weight.KUBELET_FACT, evidence=[str(failure)])
        if self.ending and self.ending.reason in ("StartError", "ContainerCannotRun"):
            detail = "the image cannot run the supervisor, which needs python3"
            return Suspect(Reason.DEPENDENCY_MISMATCH, Weight.KUBELET_FACT, detail=detail, evidence=[str(self.ending)])
        if self.node_silent:
            return Suspect(Reason.NODE_LOST, Weight.TAKEN_AWAY, evidence=[f"node {self.node} has stopped reporting"])
        if self.deletion_deadline and not self.succeeded:
            note = self.disruption or Note("Deleted")
            return Suspect(_DISRUPTIONS.get(note.reason, Reason.EVICTED), Weight.TAKEN_AWAY, evidence=[str(note)])
        # The supervisor ends every log with a record, unless it is killed itself.
        was_stopped = self.abort_requested_at or self.has_deadline or self.log.records.keys() & {StopRecord, ExitRecord}
        if self.exit_code == _KILLED_EXIT_CODE and not was_stopped:
            return Suspect(
                Reason.KILLED, Weight.KILLED, evidence=["the container ended with SIGKILL, and not OOMKilled"]
            )
        return None


def _kubelet_reason(failure: Note) -> Reason:
    """Translate the kubelet's reason for failing a pod into one of ours."""
    message = failure.message.lower()
    if failure.reason == "Evicted":
        if 'emptydir volume "shm"' in message:
            return Reason.SHARED_MEMORY_EXHAUSTED
        if "exceeds the" in message or "exceeded its local ephemeral storage" in message:
            return Reason.DISK_FULL
        # Under pressure the kubelet names the containers that use more than they asked for.
        if f"container {names.CONTAINER} was using" in message:
            return Reason.HOST_OUT_OF_MEMORY if "resource: memory" in message else Reason.DISK_FULL
    if failure.reason == "UnexpectedAdmissionError":
        return Reason.GPU_UNAVAILABLE
    return {"Preempting": Reason.PREEMPTED, "NodeLost": Reason.NODE_LOST}.get(failure.reason, Reason.EVICTED)


def start_obstacle(note: Note) -> Reason | None:
    """Return why a pod cannot start, given its state or a warning about it or its Job."""
    message = note.message.lower()
    if note.reason == "Unschedulable":
        about_volume = "persistentvolumeclaim" in message or "volume node affinity" in message
        return Reason.VOLUME_UNAVAILABLE if about_volume else Reason.UNSCHEDULABLE
    if note.reason in ("FailedMount", "FailedAttachVolume"):
        if "failed to sync" in message:  # the kubelet's cache is still filling
            return None
        return Reason.CONFIG_MISSING if "configmap" in message or "secret" in message else Reason.VOLUME_UNAVAILABLE
    if note.reason == "FailedCreate" or "runasnonroot" in message:
        return Reason.POD_REJECTED
    return _WAITING.get(note.reason)


def from_object(pod: Mapping[str, Any]) -> Pod:
    """Build a `Pod`, with an empty log, from the API server's object."""
    metadata, status = pod["metadata"], pod.get("status", {})
    annotations = metadata.get("annotations", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    state: Mapping[str, Any] = next(
        (each.get("state", {}) for each in containers if each["name"] == names.CONTAINER), {}
    )
    ended = state.get("terminated")
    waits = [_note(each.get("state", {}).get("waiting")) for each in containers]
    waits.append(_note(conditions.get("PodScheduled")))

    def holds(condition: str) -> bool:
        return bool(conditions.get(condition, {}).get("status") == "True")

    return Pod(
        name=metadata["name"],
        index=int(annotations.get(_INDEX_ANNOTATION, 0)),
        uid=metadata["uid"],
        node=pod["spec"].get("nodeName"),
        phase=status.get("phase", "Pending"),
        started="running" in state or ended is not None,
        exit_code=ended["exitCode"] if ended else None,
        ended_at=_time(ended.get("finishedAt")) if ended else None,
        ending=_note(ended),
        kubelet_failure=_note(status) if status.get("phase") == "Failed" else None,
        waiting=next((note for note in waits if note and start_obstacle(note)), None),
        disruption=_note(conditions["DisruptionTarget"]) if holds("DisruptionTarget") else None,
        deletion_deadline=_time(metadata.get("deletionTimestamp")),
        # Only the node controller makes a pod unready while its containers are ready.
        node_silent="running" in state and holds("ContainersReady") and not holds("Ready"),
        abort_requested_at=_time(annotations.get(names.ABORT_ANNOTATION)),
        has_deadline="activeDeadlineSeconds" in pod["spec"],
    )


def _note(fields: Mapping[str, Any] | None) -> Note | None:
    return Note(fields["reason"], fields.get("message", "")) if fields and fields.get("reason") else None


def _time(text: str | None) -> datetime | None:
    try:
        parsed = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return parsed if parsed.tzinfo else None
