"""Finds, signals and reaps the processes below the supervisor, through /proc."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from pathlib import Path
from typing import Iterable, NamedTuple

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class ProcessUsage(NamedTuple):
    """The CPU time that a process has used and the bytes that it has read and written, since it started."""

    cpu_seconds: float
    io_bytes: int


def adopt_orphans() -> None:
    """Become the parent of orphaned descendants, as PID 1 is, so that a dead launcher's ranks can still be killed."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def stop_with_parent(number: int = signal.SIGKILL) -> None:
    """Ask for a signal when the parent dies. Outside a container, nothing else would end this process then."""
    if os.getpid() != 1:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)


def exists(pid: int) -> bool:
    return os.access(f"/proc/{pid}", os.F_OK)


def descendants(*ancestors: int) -> dict[int, ProcessUsage]:
    """Return the usage of every process below the given ones, or below this one, by process id."""
    children: dict[int, list[tuple[int, float]]] = {}
    for stat in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            fields = (stat / "stat").read_bytes().rpartition(b")")[2].split()
            cpu_seconds = sum(map(int, fields[11:15])) / _TICKS_PER_SECOND
            children.setdefault(int(fields[1]), []).append((int(stat.name), cpu_seconds))
    found = {}
    parents = [*ancestors] or [os.getpid()]
    while parents:
        for pid, cpu_seconds in children.get(parents.pop(), ()):
            found[pid] = ProcessUsage(cpu_seconds, _io_bytes(pid))
            parents.append(pid)
    return found


def _io_bytes(pid: int) -> int:
    try:
        fields = Path(f"/proc/{pid}/io").read_bytes().split()
    except OSError:
        return 0
    return int(fields[1]) + int(fields[3]) if fields else 0


def send_signal(pids: Iterable[int], number: int = signal.SIGKILL) -> None:
    """Signal each of the processes that still exists."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def reap() -> dict[int, int]:
    """Collect the children that have ended, and return their exit codes by process id, as a shell would give them."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            codes[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return codes
