"""Keeps track of a pod's ranks, and describes how each of them ended."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from qlorajob_supervisor import processes, stacks
from qlorajob_supervisor.activity import RankState
from qlorajob_supervisor.oom import OomWatch
from qlorajob_supervisor.protocol import messages, records

_CLOSED_BY_LAUNCHER = re.compile(rb"Sending process (\d+) closing signal")


class Roster:
    """The ranks that have sent a heartbeat, by process id."""

    def __init__(self, first_rank: int) -> None:
        self.ranks: dict[int, RankState] = {}
        self.gpus: Sequence[str] = ()
        """The identity of each local rank's GPU."""
        self.oom = OomWatch()
        self.launcher_is_stopping = False
        self._first_rank = first_rank
        self._accounted_for: set[int] = set()

    def enrol(self, number: int, pid: int, thread: int, now: float) -> None:
        if pid not in self.ranks:
            gpu = dict(enumerate(self.gpus, self._first_rank)).get(number)
            self.ranks[pid] = RankState(number, pid, now, thread, gpu=gpu)

    def in_order(self) -> list[RankState]:
        return sorted(self.ranks.values(), key=lambda rank: rank.number)

    def gone(self) -> list[RankState]:
        """Return the ranks whose processes no longer exist."""
        return [rank for rank in self.ranks.values() if not processes.exists(rank.pid)]

    def read_output(self, output: bytes) -> None:
        """Note the ranks that the launcher says it is stopping. Only their real ids count, so no other text can."""
        for pid in map(int, _CLOSED_BY_LAUNCHER.findall(output)):
            if pid in self.ranks:
                self.launcher_is_stopping = True
                self._accounted_for.add(pid)

    def excuse_all(self) -> None:
        """Expect every rank to go without a word, as the supervisor is about to stop them."""
        self._accounted_for.update(self.ranks)

    def end(self, rank: RankState, message: messages.RankEnded) -> records.EndRecord | None:
        """Return the record for a rank that says it is ending. The trainer's ranks end together, and need none."""
        rank.ended = True
        self._accounted_for.add(rank.pid)
        if message.stack is None:
            return None
        rank.stack, rank.collective, rank.steps = message.stack, message.collective, message.steps or rank.steps
        return self._record(rank, "failed" if message.failed else "finished")

    def vanished(self, gone: list[RankState]) -> Iterator[records.EndRecord]:
        """Yield a record for each rank that has gone without a word, as after a signal or `os._exit`."""
        for rank in gone:
            rank.ended = True
            if rank.pid not in self._accounted_for:
                self._accounted_for.add(rank.pid)
                rank.stack, rank.collective = [], None  # its last heartbeat is from before it ended
                yield self._record(rank, "vanished")

    def _record(self, rank: RankState, how: str) -> records.EndRecord:
        state = snapshot(rank, rank.stack)
        return records.EndRecord(rank=rank.number, how=how, state=state, out_of_memory=self.oom.killed_recently())


def snapshot(rank: RankState, stack: list[stacks.Frame]) -> records.RankSnapshot:
    """Describe where a rank is, with the key frames of `stack`."""
    frames = stacks.key_frames(stack, innermost=2)
    lines = [records.SourceLine(frame.file, frame.line, frame.function, frame.code) for frame in frames]
    waiting = rank.waiting and not rank.ended
    return records.RankSnapshot(
        rank.number, rank.steps, rank.ended, waiting, lines, rank.collective, rank.position, rank.gpu
    )
