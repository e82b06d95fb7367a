"""Lets the supervisor ask a rank for its stacks. faulthandler answers even while a stuck call holds the GIL."""

from __future__ import annotations

import faulthandler
import os
import re
import signal
from pathlib import Path

from qlorajob_supervisor.stacks import Frame, without_wrapper

SIGNAL = signal.SIGRTMIN + 7  # SIGUSR1 and SIGUSR2 are often the script's own
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def file_of(pid: int, state: Path) -> Path:
    """Return the file that a rank writes its stacks to."""
    return state / f"stack-{pid}"


def enable(state: Path) -> None:
    """Make this rank write the stacks of all its threads whenever it gets `SIGNAL`."""
    faulthandler.register(SIGNAL, file_of(os.getpid(), state).open("a"), all_threads=True)


def main_thread_in(dump: str) -> list[Frame]:
    """Return the main thread's frames in a dump, outermost first. faulthandler writes that thread last."""
    last_thread = dump.strip().rpartition("\n\n")[2]
    frames = [Frame(file, int(line), function) for file, line, function in _FRAME.findall(last_thread)]
    return without_wrapper(reversed(frames))
