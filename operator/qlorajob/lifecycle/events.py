"""Turns a change of status into events. The operator records them in the cluster, and `qlorajob run` prints them."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from qlorajob.api.reasons import WAITING_FOR_ADAPTER
from qlorajob.api.status import Correction, Phase, Status, Straggler

_CORRECTIONS: dict[Correction, str] = {
    "DeviceBound": "The guard made the GPU of each rank's LOCAL_RANK its current device.",
    "DeviceMapCorrected": 'The guard replaced a device_map that reached for other ranks\' GPUs with {"": LOCAL_RANK}.',
    "DeviceMapRemoved": "The guard removed a device_map, which ZeRO-3 cannot work with.",
    "CheckpointingCorrected": "The guard set use_reentrant=False, as DDP cannot work with reentrant checkpointing.",
}


@dataclass(frozen=True)
class Event:
    """Something that happened to a job and that its owner should know about."""

    reason: str
    message: str
    is_warning: bool = False
    topic: str = ""
    """Tells apart the events that one attempt has for the same reason."""


def between(before: Status, after: Status) -> Iterator[Event]:
    """Yield the events for the change from one status to the next."""
    if after.attempt != before.attempt:
        yield Event("AttemptStarted", f"Attempt {after.attempt} has begun.")
    if before.pods and after.pods and after.pods != before.pods:
        change = f"The job goes from {before.pods} to {after.pods} pods. {after.pods_reason}"
        yield Event("Resized", change, is_warning=after.pods < before.pods and after.applied == before.applied)
    if after.rejected_edit and after.rejected_edit != before.rejected_edit:
        yield Event("EditRejected", after.rejected_edit, is_warning=True, topic=after.rejected_edit)
    for name in after.corrections[len(before.corrections) :]:
        yield Event(name, _CORRECTIONS[name], is_warning=name != "DeviceBound")
    for dropped in after.optimisations_dropped or ():
        if dropped not in (before.optimisations_dropped or ()):
            message = f"The job trains without {dropped.name}, as {dropped.reason}."
            yield Event("OptimisationDropped", message, is_warning=True, topic=dropped.name)
    for warning in _warnings(after):
        if warning not in _warnings(before):
            yield Event("TrainingWarning", warning, is_warning=True, topic=warning)
    was_slow, slow = (status.attempts[-1].straggler if status.attempts else None for status in (before, after))
    if slow and (was_slow is None or was_slow.rank != slow.rank):
        yield Event("Straggler", about_straggler(slow), is_warning=True, topic=str(slow.rank))
    if after.reason == WAITING_FOR_ADAPTER and after.message and after.message != before.message:
        is_stuck = any(each.deleted for each in after.waiting_for or ())
        yield Event(after.reason, after.message, is_warning=is_stuck, topic=after.message)
    if (after.phase, after.reason) != (before.phase, before.reason):
        # An attempt goes through its phases again each time that Kueue admits it.
        again = str((after.attempts and after.attempts[-1].preemptions) or "")
        yield from (dataclasses.replace(event, topic=again) for event in _phase_events(before, after))
    if after.remedies != before.remedies and (remedy := after.attempts[-1].remedy):
        yield Event("RemedyApplied", remedy)


def about_straggler(slow: Straggler) -> str:
    """Say in a sentence which rank holds the others back."""
    place = "".join([f" in {slow.pod}" if slow.pod else "", f" on the node {slow.node}" if slow.node else ""])
    return f"Rank {slow.rank}{place} takes {slow.slowdown:g} times as long for a token as the others, who wait for it."


def _warnings(status: Status) -> list[str]:
    return (status.result and status.result.warnings) or []


def _phase_events(before: Status, after: Status) -> Iterator[Event]:
    if before.phase is Phase.SUSPENDED and after.phase is not Phase.SUSPENDED and not after.finished:
        yield Event("Admitted" if before.reason else "Resumed", "The job goes on.")
    if after.failure:
        yield Event(after.failure.reason, f"{after.failure.message} Fix: {after.failure.fix}", is_warning=True)
    elif after.phase in (Phase.RUNNING, Phase.SUSPENDED, Phase.SUCCEEDED):
        yield Event(after.reason or after.phase.value, after.message or "")
    elif after.reason and after.reason != WAITING_FOR_ADAPTER:
        yield Event(after.reason, after.message or "", is_warning=True)
