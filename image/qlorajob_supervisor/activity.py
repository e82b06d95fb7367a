"""Tells a pod that is slow from one that has stopped. Whether the whole job hangs is the operator's to say."""

from __future__ import annotations

from dataclasses import dataclass, field

from qlorajob_supervisor import stacks
from qlorajob_supervisor.processes import ProcessUsage

_BUSY_SHARE_OF_A_CORE = 0.1
_BUSY_BYTES_PER_SECOND = 2048  # below any download, above the heartbeats of an experiment tracker


@dataclass
class RankState:
    number: int
    pid: int
    updated_at: float
    probe_thread: int = 0
    steps: int = 0
    work: int = 0
    stack: list[stacks.Frame] = field(default_factory=list)
    moved: bool = True
    """Its chain of calls has changed since the last sample."""
    ended: bool = False
    in_collective: bool = False
    """NCCL has not finished all that the rank has asked of it."""

    @property
    def waiting(self) -> bool:
        return self.in_collective or stacks.waits_for_peers(self.stack)

    def update(self, steps: int, work: int, stack: list[stacks.Frame], now: float) -> bool:
        """Returns whether it has made a step or a forward pass."""
        worked = work != self.work
        self.moved |= [frame.function for frame in stack] != [frame.function for frame in self.stack]
        self.steps, self.work, self.stack, self.updated_at = steps, work, stack, now
        return worked

    def cpu_is_work(self) -> bool:
        """A rank that waits for NCCL or spins in a loop also keeps a core busy, but stays in one function."""
        if self.moved or stacks.in_slow_library(self.stack):
            return True
        return self.steps == 0 and not self.waiting


class ActivityMonitor:
    def __init__(self, now: float) -> None:
        self.active_at = now
        self._sampled_at = now
        self._usage: dict[int, ProcessUsage] = {}
        self._io_since = now
        self._io_bytes = 0

    def mark_active(self, now: float) -> None:
        self.active_at = self._io_since = now
        self._io_bytes = 0

    def ignore_io(self, count: int) -> None:
        self._io_bytes -= count

    def sample(self, usage: dict[int, ProcessUsage], ranks: dict[int, RankState], now: float) -> None:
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
