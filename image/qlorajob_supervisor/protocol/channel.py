"""Carries messages from a rank to its supervisor. It is a socket, so that nothing printed is mistaken for a message."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from pathlib import Path
from typing import NamedTuple

from qlorajob_supervisor.protocol import messages, records
from qlorajob_supervisor.protocol.wire import Message

STATE_VARIABLE = "QLORAJOB_STATE"
CONFIG_VARIABLE = "QLORAJOB_CONFIG"
SOCKET_FILE = "socket"
STOP_FILE = "stop"
IDLE_FILE = "idle"
"""While it exists, heartbeats carry each rank's collective, which is too costly to look up during training."""
STOPPED_EXIT_CODE = 143

_SENT_BY_RANKS: tuple[type[Message], ...] = (
    *(messages.Heartbeat, messages.SavesOnStop, messages.CorrectionMade, messages.RankEnded, records.Position),
    *(records.ProgressRecord, records.WarningsRecord, records.ErrorRecord, records.StopRecord, records.CompleteRecord),
    records.DownloadRecord,
)
_CLASS_BY_KIND = {cls.kind: cls for cls in _SENT_BY_RANKS}


class Diagnosed(Exception):
    """An error whose cause is known where it is raised. `reason` is a value of `status.failure.reason`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Delivery(NamedTuple):
    """A message as the supervisor receives it, with the global rank and the process that sent it."""

    message: Message
    rank: int
    pid: int


def state_folder() -> Path:
    """Return the temporary folder that the supervisor shares with the ranks of its pod."""
    return Path(os.environ[STATE_VARIABLE])


def send(message: Message) -> None:
    """Send a message to the supervisor. A failure to deliver it is ignored, as it must never end a training."""
    fields = {**message.to_wire(), "rank": int(os.environ.get("RANK", "0")), "pid": os.getpid()}
    with contextlib.suppress(OSError, KeyError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
        connection.settimeout(5)
        connection.sendto(json.dumps(fields).encode(), str(state_folder() / SOCKET_FILE))


def decode(datagram: bytes) -> Delivery | None:
    """Read what `send` wrote. Return None for a kind that this release does not know, or a malformed datagram."""
    try:
        fields = json.loads(datagram)
        return Delivery(_CLASS_BY_KIND[fields["kind"]].from_wire(fields), fields["rank"], fields["pid"])
    except (ValueError, KeyError, TypeError):
        return None


def pod_is_idle() -> bool:
    return os.access(state_folder() / IDLE_FILE, os.F_OK)


def stop_requested() -> bool:
    """Return whether the pod has been asked to save a checkpoint and stop."""
    return (state_folder() / STOP_FILE).exists()
