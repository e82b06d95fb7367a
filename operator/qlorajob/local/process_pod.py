"""Runs a supervisor as a local process and presents it as a pod."""

import codecs
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import qlorajob_supervisor
from qlorajob.diagnosis import log
from qlorajob.diagnosis.kubelet import Note
from qlorajob.diagnosis.pods import Pod
from qlorajob_supervisor import processes
from qlorajob_supervisor.oom import OomWatch
from qlorajob_supervisor.protocol.records import MARK

SUPERVISOR_FOLDER = Path(qlorajob_supervisor.__file__).parent
_TAIL_BYTES = 2**20


class ProcessPod:
    """A supervisor process that writes its log to a file. Creating the object starts the process."""

    def __init__(self, name: str, index: int, config_folder: Path, environment: dict[str, str]) -> None:
        self.name, self._index = name, index
        self._log_file = config_folder / f"{name}.log"
        self._abort_file = config_folder / f"{name}.abort"
        self._abort_requested_at: datetime | None = None
        self._ended_at: datetime | None = None
        self._log, self._log_size = log.Log(), 0
        self._shown_bytes, self._unshown = 0, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._descendants: list[int] = []
        self._oom = OomWatch()
        self._ending: Note | None = None
        with self._log_file.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, SUPERVISOR_FOLDER, config_folder, "--abort-file", self._abort_file],
                env=environment | {"JOB_COMPLETION_INDEX": str(index)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def observe(self, now: datetime) -> Pod:
        """Return the process's state and the end of its log, as a pod."""
        code = self._process.poll()
        if self._ended_at is None:
            self._follow_processes(code)
            self._ended_at = None if code is None else now
        if (size := self._log_file.stat().st_size) != self._log_size:
            with self._log_file.open("rb") as file:
                file.seek(max(0, size - _TAIL_BYTES))
                self._log, self._log_size = log.read([file.read(_TAIL_BYTES)]), size
        return Pod(
            name=self.name,
            index=self._index,
            phase="Running" if code is None else "Failed" if code else "Succeeded",
            started=True,
            exit_code=None if code is None else code if code >= 0 else 128 - code,
            ended_at=self._ended_at,
            ending=self._ending,
            abort_requested_at=self._abort_requested_at,
            log=self._log,
        )

    def _follow_processes(self, code: int | None) -> None:
        """Do what a container's runtime does: end the rest once the supervisor is gone, and tell an OOM kill."""
        out_of_memory = self._oom.killed_recently()
        if code is None:
            self._descendants = [*processes.descendants(self._process.pid)] or self._descendants
        elif code < 0:  # otherwise it has done so itself
            born_since = processes.descendants(self._process.pid, *self._descendants)
            processes.send_signal([*self._descendants, *born_since])
            self._ending = Note("OOMKilled") if out_of_memory and code == -signal.SIGKILL else None

    def new_output(self) -> list[str]:
        """Return the lines that the job has written since the last call, without the supervisor's records."""
        with self._log_file.open("rb") as file:
            file.seek(self._shown_bytes)
            content = file.read()
        self._shown_bytes += len(content)
        *lines, self._unshown = (self._unshown + self._decoder.decode(content)).split("\n")
        return [line.rstrip("\r").rpartition("\r")[2] for line in lines if not line.startswith(MARK)]

    def terminate(self) -> None:
        """Ask the supervisor to save a checkpoint and stop."""
        self._process.send_signal(signal.SIGTERM)

    def abort(self, now: datetime) -> None:
        """Ask the supervisor to stop at once."""
        self._abort_requested_at = now
        self._abort_file.write_text(now.isoformat())

    def kill(self) -> None:
        self._process.kill()
