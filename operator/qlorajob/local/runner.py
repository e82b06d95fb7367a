"""Runs a job on this machine by calling `decide` again and again and carrying out its actions."""

import dataclasses
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Phase, Status
from qlorajob.lifecycle import launching
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.decide import decide
from qlorajob.lifecycle.model import AbortPod, Action, ExpirePod, Gang, Observed, StartAttempt, StopPod
from qlorajob.local import machine
from qlorajob.local.process_pod import SUPERVISOR_FOLDER, ProcessPod
from qlorajob.planning.chains import Need
from qlorajob.planning.validation import validate
from qlorajob.render.launch import Site

TICK_SECONDS = 0.25
_NO_CLUSTER = ClusterDefaults(
    trainer_image="this environment", supervisor_image="this environment", allow_ipc_lock=True
)


class Runner:
    """Runs one job with processes for pods, and reports each line of their output to a callback."""

    def __init__(
        self, manifest: Mapping[str, Any], volumes: Mapping[str, Path], on_output: Callable[[str, str], None]
    ) -> None:
        self.manifest, self._volumes, self._on_output = manifest, volumes, on_output
        self.status = Status()
        self.has_pods = False
        """Whether a pod was alive at the last step."""
        self.interrupts = 0
        """After one the pods save a checkpoint and stop, and after a second they stop at once."""
        self._pods: dict[str, ProcessPod] = {}
        self._uid, self._scratch = str(uuid.uuid4()), tempfile.TemporaryDirectory(prefix="qlorajob-run-")
        self._is_over = False

    def step(self, needs: Sequence[Need] = (), busy_with: str | None = None) -> bool:
        """Look at the pods and act once. Return whether the job has ended, or has stopped after an interrupt.

        No attempt starts while the machine is busy with another job, which `busy_with` names.
        """
        self._is_over = self._is_over or self._step(needs, busy_with)
        if self._is_over:
            self._scratch.cleanup()
        return self._is_over

    def stop(self) -> None:
        """Interrupt the job, and return once its pods have ended."""
        self.interrupts += 1
        while not self.step():
            time.sleep(TICK_SECONDS)

    def _step(self, needs: Sequence[Need], busy_with: str | None) -> bool:
        now, interrupts = datetime.now(UTC), self.interrupts  # read once, as a signal may change it
        pods = [pod.observe(now) for pod in self._pods.values()]
        self._show_output()
        self.has_pods = any(pod.alive for pod in pods)
        if interrupts and not pods:
            return True
        if interrupts and self.has_pods:
            self._interrupt(interrupts, now)
            return False  # the pods are saving a checkpoint, within their grace period
        manifest = self._without_retries() if interrupts else self.manifest
        written = [need for need in needs if need.writers]  # here nothing waits for a job that is yet to come
        observed = Observed(Gang() if pods else None, pods, needs=written)
        decision = decide(manifest, self.status, observed, _NO_CLUSTER, now)
        if busy_with and any(isinstance(action, StartAttempt) for action in decision.actions):
            message = f"The job waits for {busy_with}, as this machine runs one job at a time."
            self.status = with_phase(self.status, Phase.PENDING, message, now)
            return False
        self.status = decision.status
        if interrupts or (self.status.finished and decision.wake_after is None):
            return True
        for action in decision.actions:
            self._perform(action, now)
        return False

    def _without_retries(self) -> Mapping[str, Any]:
        return {
            **self.manifest,
            "spec": {**self.manifest["spec"], "failurePolicy": {"maxRetries": 0, "remediate": False}},
        }

    def _perform(self, action: Action, now: datetime) -> None:
        match action:
            case StartAttempt(attempt):
                self._launch(attempt, Path(self._scratch.name, str(attempt)))
            case AbortPod(pod):
                self._pods[pod.name].abort(now)
            case StopPod(pod):
                self._pods[pod.name].terminate()
            case ExpirePod(pod):
                self._pods[pod.name].kill()

    def _launch(self, attempt: int, folder: Path) -> None:
        job = dataclasses.replace(validate(self.manifest, self.status), uid=self._uid)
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
        self._pods, self.has_pods = {pod.name: pod for pod in pods}, True

    def _show_output(self) -> None:
        for pod in self._pods.values():
            for line in pod.new_output():
                self._on_output(pod.name, line)

    def _interrupt(self, count: int, now: datetime) -> None:
        for pod in self._pods.values():
            if count == 1:
                pod.terminate()
            else:
                pod.abort(now)
