"""The messages that a rank sends only for its supervisor to act on. Those that reach the log are in records.py."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from qlorajob_supervisor.protocol.records import Collective, CorrectionName
from qlorajob_supervisor.protocol.wire import Message, arguments_for
from qlorajob_supervisor.stacks import Frame


@dataclass(frozen=True)
class Heartbeat(Message):
    """Tells the supervisor, about twice a second, how much a rank has done and where its main thread is."""

    kind = "beat"
    thread: int
    """The native id of the thread that sends it, which can safely be signalled for a stack dump."""
    steps: int
    work: int
    """A count of optimizer steps and sampled forward passes."""
    stack: list[Frame]
    in_collective: bool
    """True if NCCL has not finished all the collectives that the rank has started."""
    collective: Collective | None = None
    """It is sent only while the supervisor asks for it."""

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Heartbeat:
        return super().from_wire(_with_nested(fields))


@dataclass(frozen=True)
class SavesOnStop(Message):
    """Promises that the ranks now check `channel.stop_requested()`, and save a checkpoint before they stop."""

    kind = "saves-on-stop"


@dataclass(frozen=True)
class CorrectionMade(Message):
    """Reports that the guard has changed a setting in the user's script."""

    kind = "correction"
    name: CorrectionName


@dataclass(frozen=True)
class RankEnded(Message):
    """Reports that a rank has left its script or the trainer."""

    kind = "ended"
    failed: bool
    stack: list[Frame] | None = None
    """Where it left from. It is None when the trainer's ranks end together, as they have agreed to."""
    steps: int | None = None
    collective: Collective | None = None

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> RankEnded:
        return super().from_wire(_with_nested(fields))


def _with_nested(fields: dict[str, Any]) -> dict[str, Any]:
    stack, collective = fields.get("stack"), fields.get("collective")
    return {
        **fields,
        "stack": stack and [Frame(*frame) for frame in stack],
        "collective": collective and Collective(**arguments_for(Collective, collective)),
    }
