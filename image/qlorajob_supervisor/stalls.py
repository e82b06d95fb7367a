"""Reports in the log when a pod has gone idle, where each of its ranks is, and when it works again."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from qlorajob_supervisor import dumps, processes, roster
from qlorajob_supervisor.activity import ActivityMonitor, RankState
from qlorajob_supervisor.protocol import channel, records
from qlorajob_supervisor.relay import Relay

_FIRST_REPORT_SECONDS = 10
_REPORT_EVERY_SECONDS = 60
_NOTICE_SECONDS = 3  # the ranks are asked for their collectives this long before the first report
_STALE_STACK_SECONDS = 3
_DUMP_SECONDS = 0.5
# After a fatal error the other ranks can still finish their pass. Work for longer shows that it was not fatal.
_WORK_AFTER_ERROR_SECONDS = 15


class StallReporter:
    """Writes the idle and active records, and dumps the stacks of ranks that are stuck."""

    def __init__(self, activity: ActivityMonitor, relay: Relay, state: Path, timeout_seconds: int) -> None:
        self._activity, self._relay, self._state, self._timeout = activity, relay, state, timeout_seconds
        self._reported_seconds = 0.0
        self._reported_since = 0.0

    @property
    def has_reported(self) -> bool:
        """Whether the pod is idle, and the log says so."""
        return self._reported_seconds > 0

    def check(self, ranks: list[RankState], now: float) -> None:
        """Write the records that are due. A pod that stays idle is reported every minute, and at the stall timeout."""
        if self._reported_seconds and self._activity.active_at != self._reported_since:
            self._reported_seconds = 0
            self._relay.write_record(records.ActiveRecord())
        seconds, reported = now - self._activity.active_at, self._reported_seconds
        with contextlib.suppress(OSError):  # the file need not exist, and the disk may be full
            flag = self._state / channel.IDLE_FILE
            is_near = seconds >= min(_FIRST_REPORT_SECONDS, self._timeout) - _NOTICE_SECONDS
            flag.touch() if is_near else flag.unlink()
        due = reported + _REPORT_EVERY_SECONDS if reported else _FIRST_REPORT_SECONDS
        timed_out = reported < self._timeout <= seconds
        if not timed_out and seconds < due:
            return
        self._dump(
            [rank for rank in ranks if not rank.ended and (timed_out or now - rank.updated_at > _STALE_STACK_SECONDS)]
        )
        if buried := self._relay.buried_suspects():
            self._relay.write_record(records.ExcerptRecord(lines=buried))
        idle = records.IdleRecord(
            seconds=int(seconds),
            timed_out=seconds >= self._timeout,
            after_error=self._activity.active_at - self._relay.suspect_at < _WORK_AFTER_ERROR_SECONDS,
            ranks=[roster.snapshot(rank, [] if rank.ended else rank.stack) for rank in ranks],
        )
        self._relay.write_record(idle)
        self._reported_seconds, self._reported_since = seconds, self._activity.active_at

    def _dump(self, ranks: list[RankState]) -> None:
        """Ask ranks for the stacks of all their threads, and copy them to the log."""
        # Only a rank that could open its file has a handler; the signal would kill any other.
        files = {rank.pid: dumps.file_of(rank.pid, self._state) for rank in ranks}
        files = {pid: file for pid, file in files.items() if file.exists()}
        if not files:
            return
        # The signal goes to the probe's thread, because it would interrupt the main thread's system call.
        processes.send_signal((rank.probe_thread for rank in ranks if rank.pid in files), dumps.SIGNAL)
        time.sleep(_DUMP_SECONDS)
        for rank in (rank for rank in ranks if rank.pid in files):
            dump = files[rank.pid].read_bytes()
            files[rank.pid].write_bytes(b"")
            self._activity.ignore_io(len(dump))
            rank.stack = dumps.main_thread_in(dump.decode(errors="replace")) or rank.stack
            self._relay.write_note(b"qlorajob: the threads of rank %d\n%s\n" % (rank.number, dump or b"(no answer)"))
