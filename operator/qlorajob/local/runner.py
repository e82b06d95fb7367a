"""Runs a job on this machine by calling `decide` in a loop and carrying out its actions."""

import contextlib
import dataclasses
import signal
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Status
from qlorajob.lifecycle import launching
from qlorajob.lifecycle.decide import decide
from qlorajob.lifecycle.model import AbortPod, Action, ExpirePod, Gang, Observed, StartAttempt, StopPod
from qlorajob.local import machine
from qlorajob.local.process_pod import SUPERVISOR_FOLDER, ProcessPod
from qlorajob.planning.chains import Need
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate
from qlorajob.render.launch import Site

_TICK_SECONDS = 0.25
_NO_CLUSTER = ClusterDefaults(
    trainer_image="this environment", supervisor_image="this environment", allow_ipc_lock=True
)


class Runner:
    """Runs one job with processes for pods, and reports each status and each line of output to a callback."""

    def __init__(
        self,
        manifest: Mapping[str, Any],
        volumes: Mapping[str, Path],
        on_status: Callable[[Status, Status], None],
        on_output: Callable[[str, str], None],
        needs: Sequence[Need] = (),
    ) -> None:
        self._manifest, self._volumes, self._on_status, self._on_output = manifest, volumes, on_status, on_output
        self._pods: dict[str, ProcessPod] = {}
        self._needs = [need for need in needs if need.writers]  # no other job can appear later
        self._interrupts = 0
        self._uid = str(uuid.uuid4())

    @property
    def is_interrupted(self) -> bool:
        return self._interrupts > 0

    def run(self) -> Status:
        """Run the job until it has finished or is interrupted, and return its last status."""
        with contextlib.suppress(InvalidJob):  # `decide` turns that into a status
            machine.check(validate(self._manifest).spec, self._volumes)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        status = Status()
        with tempfile.TemporaryDirectory(prefix="qlorajob-run-") as scratch:
            while True:
                now, interrupts = datetime.now(UTC), self._interrupts  # read once, as a signal may change it
                pods = [pod.observe(now) for pod in self._pods.values()]
                self._show_output()
                if interrupts and not pods:
                    return status
                if interrupts and any(pod.alive for pod in pods):
                    self._interrupt(interrupts, now)
                    time.sleep(_TICK_SECONDS)  # the pods are saving a checkpoint, within their grace period
                    continue
                manifest = self._without_retries() if interrupts else self._manifest
                observed = Observed(Gang() if pods else None, pods, needs=self._needs)
                decision = decide(manifest, status, observed, _NO_CLUSTER, now)
                self._on_status(status, decision.status)
                status = decision.status
                if interrupts or (status.finished and decision.wake_after is None):
                    return status
                for action in decision.actions:
                    self._perform(action, status, Path(scratch), now)
                time.sleep(_TICK_SECONDS)

    def _without_retries(self) -> Mapping[str, Any]:
        return {
            **self._manifest,
            "spec": {**self._manifest["spec"], "failurePolicy": {"maxRetries": 0, "remediate": False}},
        }

    def _perform(self, action: Action, status: Status, scratch: Path, now: datetime) -> None:
        match action:
            case StartAttempt(attempt):
                self._launch(attempt, status, scratch / str(attempt))
            case AbortPod(pod):
                self._pods[pod.name].abort(now)
            case StopPod(pod):
                self._pods[pod.name].terminate()
            case ExpirePod(pod):
                self._pods[pod.name].kill()

    def _launch(self, attempt: int, status: Status, folder: Path) -> None:
        job = dataclasses.replace(validate(self._manifest, status), uid=self._uid)
        folder.mkdir()
        site = Site(str(SUPERVISOR_FOLDER), str(folder), "127.0.0.1", machine.free_port())
        files = launching.config_files(job, attempt, site, lambda uri: str(self._volumes[uri.name]))
        for name, content in files.items():
            (folder / name).write_text(content, encoding="utf-8")
        stem = names.attempt_name(job.name, attempt)
        pods = (
            ProcessPod(f"{stem}-{i}", i, folder, machine.environment(job.spec, i))
            for i in range(job.spec.distributed.pods)
        )
        self._pods = {pod.name: pod for pod in pods}

    def _show_output(self) -> None:
        for pod in self._pods.values():
            for line in pod.new_output():
                self._on_output(pod.name, line)

    def _interrupt(self, count: int, now: datetime) -> None:
        """Stop the pods. The first signal lets them save a checkpoint, and a second stops them at once."""
        for pod in self._pods.values():
            if count == 1:
                pod.terminate()
            else:
                pod.abort(now)

    def _on_signal(self, *_: object) -> None:
        self._interrupts += 1
