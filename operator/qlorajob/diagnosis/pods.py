"""Reads a pod's state from its Kubernetes object, and names the causes of failure that the state shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from qlorajob.api import names
from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import kubelet
from qlorajob.diagnosis.kubelet import Note, start_obstacle
from qlorajob.diagnosis.log import Log
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob_supervisor.protocol.records import ExitRecord, StopRecord

_INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
_KILLED_EXIT_CODE = 137
_INIT_LINES = 5
_DISRUPTIONS = {
    "PreemptionByScheduler": Reason.PREEMPTED,
    "DeletionByPodGC": Reason.NODE_LOST,
}


@dataclass(frozen=True)
class FailedInit:
    """An init container that has failed. It may be ours, or one that a webhook has injected."""

    name: str
    exit_code: int
    ending: Note

    def suspect(self) -> Suspect:
        if kubelet.is_untraceable(self.ending):
            return _after_a_reboot(self.ending)
        start_error = kubelet.of_start_error(self.ending)
        if start_error and start_error.reason == Reason.GPU_UNAVAILABLE:
            return start_error
        detail = f"the init container {self.name} failed with exit code {self.exit_code}"
        evidence = str(self.ending).splitlines()[-_INIT_LINES:]
        return Suspect(Reason.INIT_CONTAINER_FAILED, Weight.KUBELET_FACT, detail=detail, evidence=evidence)


@dataclass(frozen=True)
class Pod:
    """One pod of an attempt: its state in Kubernetes and its parsed log."""

    name: str
    index: int
    uid: str = ""
    node: str | None = None
    phase: str = "Pending"
    has_sandbox: bool = False
    """True once its volumes are mounted and its network is up."""
    started: bool = False
    started_at: datetime | None = None
    """When its container started, while it runs."""
    exit_code: int | None = None
    ended_at: datetime | None = None
    ending: Note | None = None
    """How its container ended. The message is the supervisor's termination message."""
    failed_init: FailedInit | None = None
    has_sidecars: bool = False
    """True if a webhook has injected containers that need not end with ours."""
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
    def placed(self) -> bool:
        return self.node is not None or self.started

    @property
    def lingers(self) -> bool:
        """Whether only sidecars keep the pod, and with it the GPUs."""
        return self.has_sidecars and self.exit_code is not None and self.phase not in ("Succeeded", "Failed")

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
            return kubelet.of_failed_pod(failure, self.started)
        if start_error := self.ending and kubelet.of_start_error(self.ending):
            return start_error
        if self.node_silent:
            return Suspect(Reason.NODE_LOST, Weight.TAKEN_AWAY, evidence=[f"node {self.node} has stopped reporting"])
        if self.deletion_deadline and not self.succeeded:
            note = self.disruption or Note("Deleted")
            return Suspect(_DISRUPTIONS.get(note.reason, Reason.EVICTED), Weight.TAKEN_AWAY, evidence=[str(note)])
        if self.failed_init and not self.has_deadline:
            return self.failed_init.suspect()
        if kubelet.is_untraceable(self.ending) and not self.has_deadline:
            return _after_a_reboot(self.ending)
        # The supervisor ends every log with a record, unless it is killed itself.
        was_stopped = self.abort_requested_at or self.has_deadline or self.log.records.keys() & {StopRecord, ExitRecord}
        if self.exit_code == _KILLED_EXIT_CODE and not was_stopped:
            return Suspect(
                Reason.KILLED, Weight.KILLED, evidence=["the container ended with SIGKILL, and not OOMKilled"]
            )
        return None


def _after_a_reboot(ending: Note | None) -> Suspect:
    detail = "a node has restarted, and lost the pod's containers"
    return Suspect(Reason.NODE_LOST, Weight.TAKEN_AWAY, detail=detail, evidence=[str(ending)])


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
        has_sandbox=holds("PodReadyToStartContainers"),
        started="running" in state or ended is not None,
        started_at=_time(state.get("running", {}).get("startedAt")),
        exit_code=ended["exitCode"] if ended else None,
        ended_at=_time(ended.get("finishedAt")) if ended else None,
        ending=_note(ended),
        failed_init=_failed_init(pod) if status.get("phase") == "Failed" else None,
        has_sidecars=len(pod["spec"].get("containers", ())) > 1,
        kubelet_failure=_note(status) if status.get("phase") == "Failed" else None,
        waiting=next((note for note in waits if note and start_obstacle(note)), None),
        disruption=_note(conditions["DisruptionTarget"]) if holds("DisruptionTarget") else None,
        deletion_deadline=_time(metadata.get("deletionTimestamp")),
        # Only the node controller makes a pod unready while its containers are ready.
        node_silent="running" in state and holds("ContainersReady") and not holds("Ready"),
        abort_requested_at=_time(annotations.get(names.ABORT_ANNOTATION)),
        has_deadline="activeDeadlineSeconds" in pod["spec"],
    )


def _failed_init(pod: Mapping[str, Any]) -> FailedInit | None:
    """Return the init container that failed. A native sidecar is listed among them, and is killed at the pod's end."""
    sidecars = {each["name"] for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy")}
    for each in pod["status"].get("initContainerStatuses", ()):
        if (ended := each.get("state", {}).get("terminated", {})).get("exitCode") and each["name"] not in sidecars:
            return FailedInit(each["name"], ended["exitCode"], _note(ended) or Note("Error"))
    return None


def _note(fields: Mapping[str, Any] | None) -> Note | None:
    return Note(fields["reason"], fields.get("message", "")) if fields and fields.get("reason") else None


def _time(text: str | None) -> datetime | None:
    try:
        parsed = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return parsed if parsed.tzinfo else None
