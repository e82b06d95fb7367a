"""Tells a pod that is slow from one that has stopped working. The operator decides whether the whole job hangs."""

from __future__ import annotations

from dataclasses import dataclass, field

from qlorajob_supervisor import stacks
from qlorajob_supervisor.processes import ProcessUsage
from qlorajob_supervisor.protocol.records import Collective, Position

_BUSY_SHARE_OF_A_CORE = 0.1
_BUSY_BYTES_PER_SECOND = 2048  # below any download, above the heartbeats of an experiment tracker


@dataclass
class RankState:
    """What the supervisor knows about one rank, from its heartbeats."""

    number: int
    pid: int
    updated_at: float
    probe_thread: int = 0
    steps: int = 0
    work: int = 0
    stack: list[stacks.Frame] = field(default_factory=list)
    moved: bool = True
    """True if its chain of calls has changed since the last sample."""
    ended: bool = False
    in_collective: bool = False
    """True if NCCL has not finished all the collectives that the rank has started."""
    collective: Collective | None = None
    position: Position | None = None
    gpu: str | None = None

    @property
    def waiting(self) -> bool:
        """Whether the rank is waiting for other ranks."""
        return self.in_collective or stacks.waits_for_peers(self.stack)

    def update(self, steps: int, work: int, stack: list[stacks.Frame], now: float) -> bool:
        """Store a heartbeat, and return whether the rank has made a step or a forward pass since the last one."""
        worked = work != self.work
        self.moved |= [frame.function for frame in stack] != [frame.function for frame in self.stack]
        self.steps, self.work, self.stack, self.updated_at = steps, work, stack, now
        return worked

    def cpu_is_work(self) -> bool:
        """Return whether this rank's use of the CPU counts as work.

        A rank that waits for NCCL or spins in a loop also keeps a core busy, but it stays in one function.
        """
        if self.moved or stacks.in_slow_library(self.stack):
            return True
        return self.steps == 0 and not self.waiting


class ActivityMonitor:
    """Keeps the time at which the pod last showed any sign of work: output, steps, CPU time or I/O."""

    def __init__(self, now: float) -> None:
        self.active_at = now
        self._sampled_at = now
        self._usage: dict[int, ProcessUsage] = {}
        self._io_since = now
        self._io_bytes = 0

    def mark_active(self, now: float) -> None:
        """Record that the pod is working now."""
        self.active_at = self._io_since = now
        self._io_bytes = 0

    def ignore_io(self, count: int) -> None:
        """Leave out bytes that a rank wrote only because the supervisor asked for its stacks."""
        self._io_bytes -= count

    def sample(self, usage: dict[int, ProcessUsage], ranks: dict[int, RankState], now: float) -> None:
        """Compare each process's CPU time and I/O with the last sample, and mark the pod active if they show work."""
        busy = False
        for pid, current in usage.items():
            before = self._usage.get(pid, ProcessUsage(0, 0))
            self._io_bytes += current.io_bytes - before.io_bytes
            if current.cpu_seconds - before.cpu_seconds >= _BUSY_SHARE_OF_A_CORE * (now - self._sampled_at):
                busy |= pid not in ranks or ranks[pid].cpu_is_work()
        if busy or self._io_bytes >= _BUSY_BYTES_PER_SECOND * max(1.0, now - self._io_since):
            self.mark_active(now)
        for rank in ranks.values():
            rank.moved = False
        self._usage, self._sampled_at = usage, now
