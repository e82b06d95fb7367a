"""Runs jobs on this machine, one at a time, in a background thread."""

import atexit
import contextlib
import copy
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from qlorajob.api import names
from qlorajob.api.report import Report
from qlorajob.client import log_lines, outputs, volumes
from qlorajob.client.backend import Object
from qlorajob.client.errors import ClientError, JobNotFound
from qlorajob.client.log_lines import RankLine
from qlorajob.local import machine
from qlorajob.local.runner import TICK_SECONDS, Runner
from qlorajob.planning.chains import Chains
from qlorajob.planning.validation import validate

_REQUIREMENT = re.compile(r"\s*([-\w./]+)\s*(?:==?\s*([-\w.]*))?\s*")


@dataclass
class _LocalJob:
    """A job with its runner, and with the lines of each attempt as the kubelet would give them."""

    runner: Runner
    logs: dict[int, list[tuple[int, bytes]]] = field(default_factory=dict)

    @property
    def object(self) -> Object:
        return copy.deepcopy({**self.runner.manifest, "status": self.runner.status.to_wire()})

    def add_line(self, pod: str, text: str) -> None:
        *_, attempt, index = pod.split("-")
        line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} {text}\n".encode(errors="replace")
        self.logs.setdefault(int(attempt), []).append((int(index), line))


class LocalBackend:
    namespace = "default"
    poll_seconds = TICK_SECONDS

    def __init__(self, given: Mapping[str, Path]) -> None:
        self._given, self._volumes = given, dict(given)
        self._jobs: dict[str, _LocalJob] = {}
        self._chains, self._lock = Chains(), threading.RLock()
        self._scratch = tempfile.TemporaryDirectory(prefix="qlorajob-run-")
        self._thread: threading.Thread | None = None
        self._ended: BaseException | None = None
        atexit.register(self.close)  # a pod is in a session of its own, and would outlive this process

    def check(self, objects: Sequence[Object]) -> None:
        expected = {item["metadata"]["name"]: Path() for item in objects if item["kind"] != names.KIND}
        for item in (item for item in objects if item["kind"] == names.KIND):
            job = validate(item)
            try:
                machine.check(job.spec.model_copy(update={"suspend": False}), expected | self._volumes)
            except machine.CannotRunHere as error:
                raise ClientError(f"{job.name}: {error}") from error
            with self._locked():
                known = self._named(item["metadata"]["namespace"], job.name)
            if (
                known
                and validate(known.runner.manifest).spec.model_copy(update={"suspend": job.spec.suspend}) != job.spec
            ):
                raise ClientError(f"{job.name} exists with another spec: delete it first, or use a new name")

    def apply(self, item: Object) -> Object:
        with self._locked():
            if item["kind"] != names.KIND:
                self._volumes |= volumes.of_config_maps([item], Path(self._scratch.name)) | dict(self._given)
                return item
            if known := self._named(item["metadata"]["namespace"], item["metadata"]["name"]):
                if "suspend" in item["spec"]:
                    self.set_suspend(known.object, item["spec"]["suspend"])
                return known.object
            uid, now = str(uuid.uuid4()), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            manifest = item | {"metadata": item["metadata"] | {"uid": uid, "generation": 1, "creationTimestamp": now}}
            self._jobs[uid] = job = _LocalJob(Runner(manifest, self._volumes, lambda *line: job.add_line(*line)))
            self._chains.keep(uid, job.object)
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="qlorajob-local", daemon=True)
                self._thread.start()
            return job.object

    def get(self, namespace: str, name: str) -> Object:
        with self._locked():
            if job := self._named(namespace, name):
                return job.object
        raise JobNotFound(f"this client has no job {name}")

    def labelled(self, namespace: str, selector: str) -> Sequence[Object]:
        wanted = [_REQUIREMENT.fullmatch(part) for part in selector.split(",") if selector]
        if None in wanted:
            raise ClientError(f"on this machine a selector takes only KEY and KEY=VALUE, and not {selector}")

        def matches(metadata: Object) -> bool:
            labels = metadata.get("labels", {})
            has_labels = all(each[1] in labels and each[2] in (None, labels[each[1]]) for each in wanted if each)
            return has_labels and namespace in ("", metadata["namespace"])

        with self._locked():
            return [job.object for job in self._jobs.values() if matches(job.runner.manifest["metadata"])]

    def set_suspend(self, job: Object, suspend: bool) -> None:
        with self._locked():
            manifest = (runner := self._own(job).runner).manifest
            metadata = manifest["metadata"] | {"generation": manifest["metadata"]["generation"] + 1}
            runner.manifest = {**manifest, "metadata": metadata, "spec": manifest["spec"] | {"suspend": suspend}}

    def delete(self, job: Object) -> None:
        with self._locked():
            if found := self._jobs.get(uid := job["metadata"]["uid"]):
                found.runner.stop()
                del self._jobs[uid]
                self._chains.forget(uid)

    def log(self, job: Object, attempt: int, tail: int | None, follow: bool) -> Iterator[RankLine]:
        found, shown = self._own(job), 0
        if not follow and attempt > (found.runner.status.attempt or 0):
            raise ClientError(f"attempt {attempt} of {job['metadata']['name']} has not started")
        while True:
            with self._locked():
                lines = found.logs.get(attempt, [])[shown:]
                has_ended = found.runner.status.attempt != attempt or not found.runner.has_pods
            shown += len(lines)
            for index, line in lines if tail is None else _last_of_each_pod(lines, tail):
                yield from log_lines.lines(line, attempt, log_lines.ranks_of(job, attempt, index))
            if has_ended or not follow:
                return
            tail = None
            time.sleep(TICK_SECONDS)

    def report(self, job: Object) -> Report:
        return outputs.report_of(job, self._volumes)

    def close(self) -> None:
        with self._lock:
            self._ended = self._ended or ClientError("the client is closed")
            for job in self._jobs.values():
                job.runner.stop()
            self._scratch.cleanup()
        atexit.unregister(self.close)

    def _run(self) -> None:
        while not self._ended:
            with self._lock:
                try:
                    for uid, job in self._jobs.items() if not self._ended else ():
                        self._step(uid, job)
                except Exception as error:  # the caller gets it, in place of a job that never ends
                    self._ended = error
                    self.close()
            time.sleep(TICK_SECONDS)

    def _step(self, uid: str, job: _LocalJob) -> None:
        if job.runner.status.finished and not job.runner.has_pods:
            return
        busy = (other.runner.manifest for other in self._jobs.values() if other is not job and other.runner.has_pods)
        job.runner.step(self._chains.needs(uid), next((each["metadata"]["name"] for each in busy), None))
        self._chains.keep(uid, job.object)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            if self._ended:
                raise self._ended
            yield

    def _own(self, job: Object) -> _LocalJob:
        if not (found := self._jobs.get(job["metadata"]["uid"])):
            raise JobNotFound(f"{job['metadata']['name']} was deleted")
        return found

    def _named(self, namespace: str, name: str) -> _LocalJob | None:
        keys = ((job, job.runner.manifest["metadata"]) for job in self._jobs.values())
        return next((job for job, its in keys if (its["namespace"], its["name"]) == (namespace, name)), None)


def _last_of_each_pod(lines: list[tuple[int, bytes]], count: int) -> list[tuple[int, bytes]]:
    left, kept = dict.fromkeys((index for index, _ in lines), count), []
    for index, line in reversed(lines):
        left[index] -= 1
        kept += [(index, line)] if left[index] >= 0 else []
    return kept[::-1]
