"""Translates what the kubelet, the container runtime and the scheduler say of a pod into our reasons."""

import re
from dataclasses import dataclass

from qlorajob.api import names, quantity
from qlorajob.api.reasons import Reason
from qlorajob.diagnosis.suspect import Suspect, Weight

_WAITING = {
    **dict.fromkeys(
        ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
        Reason.IMAGE_PULL_FAILED,
    ),
    "CreateContainerConfigError": Reason.CONFIG_MISSING,
    "FailedCreatePodSandBox": Reason.SANDBOX_FAILED,
    **dict.fromkeys(
        ("CreateContainerError", "RunContainerError", "FailedPrepareDynamicResources"), Reason.CONTAINER_START_FAILED
    ),
}
_TAKEN_AWAY = {
    "Evicted": Reason.EVICTED,
    "Preempting": Reason.PREEMPTED,
    **dict.fromkeys(("NodeLost", "NodeShutdown", "Shutdown", "Terminated"), Reason.NODE_LOST),
}
_ABOUT_THE_GPU = re.compile(r"nvidia-container|cdi devices?|nvml|gpu is lost", re.IGNORECASE)
# The kubelet's cache is still filling, or the API server does not know yet that the pod is on this node.
_KUBELET_LAGS = re.compile(r'failed to sync|is forbidden: user "system:node:')
_ABOUT_CONFIG = re.compile(r'(configmap|secret)s? "|non-existent (config|secret) key')
_AMOUNT = r"(\d{1,18}(?:\.\d{1,9})?(?:[KMGT]i|[kMGT])?)"
_OUR_USE = re.compile(rf"Container {names.CONTAINER} was using {_AMOUNT}(?:, request is {_AMOUNT})?")
_THRESHOLD = re.compile(rf"Threshold quantity: {_AMOUNT}")
_LEAST_TO_FILL_A_DISK = 2**30


@dataclass(frozen=True)
class Note:
    """A reason and a message from Kubernetes, as in an event, a condition or a container's state."""

    reason: str
    message: str = ""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.message else self.reason


def is_untraceable(ending: Note | None) -> bool:
    """Tell whether the kubelet or the runtime has lost track of a container, as they do when the node reboots."""
    return ending is not None and ending.reason in ("ContainerStatusUnknown", "Unknown")


def of_failed_pod(failure: Note, had_started: bool) -> Suspect:
    """Return the cause of a pod's failure, given the reason that the kubelet has put on the pod itself."""
    reason = _TAKEN_AWAY.get(failure.reason, Reason.NODE_LOST if had_started else Reason.NODE_REFUSED_POD)
    if failure.reason == "Evicted":
        reason = _of_eviction(failure.message)
    elif failure.reason == "UnexpectedAdmissionError" and not had_started:
        if _ABOUT_THE_GPU.search(failure.message):
            reason = Reason.GPU_UNAVAILABLE
        elif "devices" in failure.message or not failure.message:
            reason = Reason.NODE_LOST  # after a reboot, the kubelet admits pods before the device plugin is back
    return Suspect(reason, Weight.KUBELET_FACT, evidence=[str(failure)])


def of_start_error(ending: Note) -> Suspect | None:
    """Return the cause if the runtime could not start a container."""
    if ending.reason not in ("StartError", "ContainerCannotRun"):
        return None
    reason, detail = Reason.CONTAINER_START_FAILED, None
    if _ABOUT_THE_GPU.search(ending.message):
        reason = Reason.GPU_UNAVAILABLE
    elif "python3" in ending.message:
        reason, detail = Reason.DEPENDENCY_MISMATCH, "the image cannot run the supervisor, which needs python3"
    return Suspect(reason, Weight.KUBELET_FACT, detail=detail, evidence=[str(ending)])


def start_obstacle(note: Note) -> Reason | None:
    """Return why a pod cannot start, given its state or a warning about it or its Job."""
    message = note.message.lower()
    if note.reason == "Unschedulable":
        about_volume = "persistentvolumeclaim" in message or "volume node affinity" in message
        return Reason.VOLUME_UNAVAILABLE if about_volume else Reason.UNSCHEDULABLE
    if note.reason in ("FailedMount", "FailedAttachVolume"):
        if _KUBELET_LAGS.search(message):
            return None
        return Reason.CONFIG_MISSING if _ABOUT_CONFIG.search(message) else Reason.VOLUME_UNAVAILABLE
    if note.reason == "FailedCreate" or "runasnonroot" in message:
        return Reason.POD_REJECTED
    return _WAITING.get(note.reason)


def _of_eviction(message: str) -> Reason:
    """Tell an eviction for the pod's own use from one for a shortage that its neighbours have caused."""
    words = message.lower()
    if 'emptydir volume "shm"' in words:
        return Reason.SHARED_MEMORY_EXHAUSTED
    if "exceeds the" in words or "exceeded its local ephemeral storage" in words:
        return Reason.DISK_FULL
    # Under pressure the kubelet names every container that uses more than it asked for, however little.
    if not (ours := _OUR_USE.search(message)):
        return Reason.EVICTED
    if "resource: memory" in words:
        return Reason.HOST_OUT_OF_MEMORY
    reserve = quantity.amount(found[1]) if (found := _THRESHOLD.search(message)) else 0
    excess = quantity.amount(ours[1]) - quantity.amount(ours[2] or "0")
    return Reason.DISK_FULL if excess >= max(reserve, _LEAST_TO_FILL_A_DISK) else Reason.EVICTED
