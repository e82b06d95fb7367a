"""Starts the launcher, turns the ranks' messages into records, and decides when and how the pod stops."""

from __future__ import annotations

import argparse
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from qlorajob_supervisor import preflight, processes
from qlorajob_supervisor.activity import ActivityMonitor, RankState
from qlorajob_supervisor.inventory import Inventory
from qlorajob_supervisor.launch import POD_INDEX, Launch
from qlorajob_supervisor.masking import Secrets
from qlorajob_supervisor.protocol import channel, messages, records
from qlorajob_supervisor.relay import Relay
from qlorajob_supervisor.roster import Roster
from qlorajob_supervisor.stalls import StallReporter

_R = TypeVar("_R", bound=records.Record)

_TICK_SECONDS = 0.1
_SAMPLE_SECONDS = 1.0
# After one rank has failed, the other ranks and then the launcher each get this long to print their errors and exit.
_EXIT_GRACE_SECONDS = 4.0
_INVENTORY_SECONDS = 5.0
_TERMINATION_MESSAGE_BYTES = 4096
_TRACEBACK = b"Traceback (most recent call last):"
_RECORDS_WITH_CORRECTIONS = (records.GuardRecord, records.ProgressRecord, records.ExitRecord)


class Supervisor:
    """Runs one pod's launcher from start to exit."""

    def __init__(self, config_folder: str, state: Path, abort_file: Path | None) -> None:
        self._launch = Launch.read(config_folder)
        self._environment = preflight.environment(self._launch, config_folder, state)
        self._pod_index = int(os.environ.get("JOB_COMPLETION_INDEX", "0"))
        self._first_rank = self._pod_index * self._launch.ranks
        self._state, self._abort_file = state, abort_file
        self._secrets = Secrets.of(self._launch.secret_variables, self._launch.secret_paths)
        self._relay = Relay(sys.stdout.buffer, self._secrets)
        self._activity = ActivityMonitor(time.monotonic())
        self._stalls = StallReporter(self._activity, self._relay, state, self._launch.stall_timeout_seconds)
        self._roster, self._inventory = Roster(self._first_rank), Inventory()
        self._errors: dict[int, records.ErrorRecord] = {}
        self._ends: list[records.Record] = []
        self._latest: dict[type[records.Record], records.Record] = {}
        self._corrections: list[records.CorrectionName] = []
        self._signal: int | None = None
        self._saves_on_stop = False
        self._is_stopping = False
        self._launcher_is_muted = False
        self._kill_ranks_at = self._kill_all_at = float("inf")

    def run(self) -> int:
        """Check the GPUs, supervise the launcher until it ends, and return the pod's exit code."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        processes.adopt_orphans()
        processes.stop_with_parent(signal.SIGTERM)
        try:
            if self._launch.gpus:
                self._roster.gpus = preflight.require_gpus(self._launch.gpus, self._environment)
        except channel.Diagnosed as error:
            record = records.ErrorRecord(rank=self._first_rank, reason=error.reason, lines=[f"Diagnosed: {error}"])
            self._errors[self._first_rank] = self._emit(record)
            return 1
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
            inbox.bind(str(self._state / channel.SOCKET_FILE))
            inbox.setblocking(False)
            code = self._supervise(inbox)
        # A stopped pod must not exit with 0, or Kubernetes would count its Job as complete.
        stopped_early = records.StopRecord in self._latest and records.CompleteRecord not in self._latest
        return code or (channel.STOPPED_EXIT_CODE if stopped_early else 0)

    def close(self, code: int) -> bytes:
        """Repeat the most important records at the very end of the log, and return the pod's termination message."""
        if code and (buried := self._relay.buried_suspects()):
            self._emit(records.ExcerptRecord(lines=buried))
        if self._inventory.ident:
            self._inventory.join(_INVENTORY_SECONDS)
        for error in {tuple(error.lines[-1:]): error for error in self._errors.values() if error.reason}.values():
            self._relay.write_note(_declared(error))
        latest = self._latest.get
        endings = [latest(records.StopRecord), latest(records.CompleteRecord), *self._errors.values()]
        earlier = [*endings, latest(records.ProgressRecord), *self._ends, self._inventory.record if code else None]
        repeated = [replace(record, repeated=True) for record in earlier if record]
        for record in repeated:
            self._relay.write_record(record)
        out_of_memory = self._roster.oom.killed_recently() if code else None
        ending = self._emit(records.ExitRecord(code=code, rank=self._first_rank, out_of_memory=out_of_memory))
        return records.fit(self._secrets.mask_fields([ending, *repeated]), _TERMINATION_MESSAGE_BYTES - 128)

    def _supervise(self, inbox: socket.socket) -> int:
        """Start the launcher and serve it until it exits. Then kill whatever is left, and return its exit code."""
        arguments = [str(self._pod_index) if word == POD_INDEX else word for word in self._launch.launcher]
        launcher = subprocess.Popen(
            [sys.executable, *arguments],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # a terminal's Ctrl-C must reach only the supervisor
            preexec_fn=processes.stop_with_parent,
        )
        assert launcher.stdout
        output = launcher.stdout.fileno()
        os.set_blocking(output, False)
        sampled_at = time.monotonic()
        code = None
        while code is None:
            select.select([inbox.fileno(), output], [], [], _TICK_SECONDS)
            self._read(inbox, output)
            now = time.monotonic()
            if now - sampled_at >= _SAMPLE_SECONDS:
                sampled_at = now
                self._sample(now)
            self._stop_if_due(launcher.pid, now)
            code = processes.reap().get(launcher.pid)
        launcher.returncode = code
        self._read(inbox, output)
        self._roster.excuse_all()
        processes.send_signal(processes.descendants())
        while self._read(inbox, output):
            pass
        self._relay.flush()
        return code

    def _read(self, inbox: socket.socket, output: int) -> bool:
        """Handle the waiting messages and output, and return whether there was any output.

        Messages are handled first. A step that was logged after a later error would look as if the run had survived the
        error.
        """
        gone = self._roster.gone()  # first, so that all that these ranks have said is read below
        try:
            text = os.read(output, 2**20)
        except BlockingIOError:
            text = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                if delivery := channel.decode(inbox.recv(2**18)):
                    self._on_message(delivery)
        self._roster.read_output(text)
        for record in self._roster.vanished(gone):
            self._on_end(record)
        if text:
            self._relay.feed(self._without_launchers_traceback(text, len(gone) == len(self._roster.ranks)))
            self._activity.mark_active(time.monotonic())
        return bool(text)

    def _without_launchers_traceback(self, text: bytes, ranks_are_gone: bool) -> bytes:
        """Leave out the launcher's own traceback if every error explains itself, as it would only bury them."""
        if self._launcher_is_muted:
            return b""
        if ranks_are_gone and self._errors and all(error.reason for error in self._errors.values()):
            text, self._launcher_is_muted = text.partition(_TRACEBACK)[0], _TRACEBACK in text
        return text

    def _on_message(self, delivery: channel.Delivery) -> None:
        """Act on one message from a rank."""
        message, now = delivery.message, time.monotonic()
        if isinstance(message, messages.Heartbeat):
            self._roster.enrol(delivery.rank, delivery.pid, message.thread, now)
        rank = self._roster.ranks.get(delivery.pid) or RankState(delivery.rank, delivery.pid, now)
        if isinstance(message, messages.Heartbeat):
            rank.in_collective, rank.collective = message.in_collective, message.collective
            if rank.update(message.steps, message.work, message.stack, now):
                self._activity.mark_active(now)
        elif isinstance(message, records.Position):
            rank.position = message
        elif isinstance(message, messages.SavesOnStop):
            self._saves_on_stop = True
        elif isinstance(message, messages.CorrectionMade):
            if message.name not in self._corrections:
                self._corrections.append(message.name)
                self._emit(records.GuardRecord())
        elif isinstance(message, messages.RankEnded):
            if record := self._roster.end(rank, message):
                self._on_end(record)
            if message.failed:
                self._schedule_kill(now)
        elif isinstance(message, records.ErrorRecord):
            rank.ended = True
            self._errors.setdefault(rank.number, self._emit(message))
            self._schedule_kill(now)
        elif isinstance(message, records.ProgressRecord):
            if rank.number == self._first_rank:
                self._on_progress(message)
        elif isinstance(message, records.Record) and type(message) not in self._latest:
            self._emit(message)

    def _on_end(self, record: records.EndRecord) -> None:
        self._ends.append(self._emit(record))
        if record.how != "finished":
            self._inventory.start_once()

    def _on_progress(self, progress: records.ProgressRecord) -> None:
        """Log the progress of the pod's first rank."""
        # A script's step is reported late. One made before an error is no sign that the run survived it.
        is_stale = progress.made_at is not None and progress.made_at < self._relay.suspect_at
        self._emit(replace(progress, made_at=None, repeated=is_stale or None))
        if not is_stale:
            self._relay.forget_suspects()

    def _sample(self, now: float) -> None:
        """Look at the processes, to tell whether a rank has failed and whether the pod is idle."""
        self._relay.flush()
        self._roster.oom.killed_recently()
        if self._inventory.record and records.LibrariesRecord not in self._latest:
            self._emit(self._inventory.record)
        ranks = self._roster.in_order()
        # A rank that ended without a message may have called os._exit(0). It failed if the launcher stops the rest.
        if self._roster.launcher_is_stopping and any(rank.ended for rank in ranks):
            self._schedule_kill(now)
        self._activity.sample(processes.descendants(), self._roster.ranks, now)
        self._stalls.check(ranks, now)
        if self._stalls.has_reported:
            self._inventory.start_once()

    def _schedule_kill(self, now: float) -> None:
        """Set the times at which to kill the ranks and then everything else, after a rank has failed.

        A failed rank can hang on its way out, and so can its peers, while they still hold the GPUs.
        """
        if records.StopRecord not in self._latest:
            self._kill_ranks_at = min(self._kill_ranks_at, now + _EXIT_GRACE_SECONDS)
            self._kill_all_at = min(self._kill_all_at, now + 2 * _EXIT_GRACE_SECONDS)

    def _stop_if_due(self, launcher_pid: int, now: float) -> None:
        """Act on a signal or an abort request, and kill the processes whose time is up."""
        if self._signal and not self._is_stopping:
            self._is_stopping = True
            self._emit(records.StopRecord(why="signal", signal=self._signal, rank=self._first_rank))
            self._kill_all_at = min(self._kill_all_at, now + self._launch.grace_period_seconds)
            if self._saves_on_stop:
                # The launcher would pass a signal on at once. The ranks must first agree on a step to stop at.
                (self._state / channel.STOP_FILE).touch()
            else:
                processes.send_signal([launcher_pid], signal.SIGTERM)
        if self._abort_requested():
            self._abort_file, self._is_stopping = None, True
            self._emit(records.StopRecord(why="abort"))
            self._kill_all_at = now
        if now >= self._kill_ranks_at:
            self._kill_ranks_at = float("inf")
            alive = processes.descendants().keys() & self._roster.ranks.keys()
            self._emit(records.KilledRecord(killed=[self._roster.ranks[pid].number for pid in alive]))
            self._roster.excuse_all()
            processes.send_signal(alive)
        if now >= self._kill_all_at:
            self._roster.excuse_all()
            processes.send_signal(processes.descendants())

    def _abort_requested(self) -> bool:
        try:
            return self._abort_file is not None and self._abort_file.stat().st_size > 0
        except OSError:
            return False

    def _on_signal(self, number: int, _: object) -> None:
        self._signal = number

    def _emit(self, record: _R) -> _R:
        """Add the time to a record, write it to the log and remember it as the latest of its kind."""
        record = replace(record, time=round(time.time(), 3))
        if self._corrections and isinstance(record, _RECORDS_WITH_CORRECTIONS):
            record = replace(record, corrections=list(self._corrections))
        self._latest[type(record)] = record
        self._relay.write_record(record)
        return record


def _declared(error: records.ErrorRecord) -> bytes:
    """Return the line that ends the log's text after an error that explains itself."""
    message = "\n".join(error.lines).rpartition("Diagnosed: ")[2]
    text = records.DECLARED_ERROR.format(rank=error.rank, reason=error.reason, message=message)
    return f"{text}\n".encode(errors="replace")


def main() -> int:
    """Run the supervisor from the command line, and return the pod's exit code."""
    parser = argparse.ArgumentParser(prog="qlorajob_supervisor", description=__doc__)
    parser.add_argument("config_folder")
    parser.add_argument("--abort-file", type=Path, help="stop at once, saving nothing, when this file has content")
    parser.add_argument("--termination-log", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="qlorajob-") as state:
        supervisor = Supervisor(options.config_folder, Path(state), options.abort_file)
        code = supervisor.run()
        message = supervisor.close(code)
    if options.termination_log:
        with contextlib.suppress(OSError):
            options.termination_log.write_bytes(message)
    return code
