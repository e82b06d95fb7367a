"""How a rank talks to its supervisor: through a socket, so that nothing it prints is mistaken for a message."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from pathlib import Path
from typing import Any

STATE_VARIABLE = "QLORAJOB_STATE"
CONFIG_VARIABLE = "QLORAJOB_CONFIG"
SOCKET_FILE = "socket"
STOP_FILE = "stop"
STOPPED_EXIT_CODE = 143


class Diagnosed(Exception):
    """An error whose cause is known where it is raised. `reason` is a value of `status.failure.reason`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def state_folder() -> Path:
    return Path(os.environ[STATE_VARIABLE])


def send(kind: str, **fields: Any) -> None:
    message = {"kind": kind, "rank": int(os.environ.get("RANK", "0")), "pid": os.getpid(), **fields}
    # A report must never be the reason that a training fails.
    with contextlib.suppress(OSError, KeyError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
        connection.settimeout(5)
        connection.sendto(json.dumps(message).encode(), str(state_folder() / SOCKET_FILE))


def stop_requested() -> bool:
    return (state_folder() / STOP_FILE).exists()
