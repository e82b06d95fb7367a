"""Reads what the watches do not deliver about a job: the ends of its logs, and events about a slow start."""

import asyncio
import dataclasses
import logging
import time
from http import HTTPStatus

from qlorajob.api.status import Attempt
from qlorajob.controller.cache import BatchJob, batch_job_from
from qlorajob.controller.kube import ApiError, Kube
from qlorajob.diagnosis import log
from qlorajob.diagnosis.kubelet import Note
from qlorajob.diagnosis.pods import Pod
from qlorajob.lifecycle import assess
from qlorajob.lifecycle.model import POLL, Observed

logger = logging.getLogger(__name__)

_PROGRESS_LINES = 100
_DIAGNOSIS_LINES = 2000
_READS_AT_ONCE = 8
# This is just under the poll interval, so that each poll reads the log anew.
_FRESH_SECONDS = POLL.total_seconds() * 0.9


@dataclasses.dataclass(frozen=True)
class _CachedLog:
    """A pod's parsed log, with the state of the pods and the time at which it was read."""

    log: log.Log
    circumstances: tuple[object, ...]
    at: float


class Observer:
    """Observes one attempt. It caches what it reads, so that a burst of watch events causes few requests."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self._namespace = kube, namespace
        self._readings: dict[tuple[str, int], _CachedLog] = {}
        self._warnings: dict[str, tuple[float, list[Note]]] = {}
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)

    async def observe(self, attempt: Attempt, batch_job: BatchJob | None, pods: list[Pod]) -> Observed:
        """Return the attempt's pods with the logs and the warnings that a decision needs."""
        leader = assess.lead_pod(pods)
        gang = batch_job.as_gang(pods) if batch_job else None
        failures = sum(pod.failed for pod in pods)
        read = [await self._with_log(pod, _PROGRESS_LINES if pod is leader else 0, failures) for pod in pods]
        if assess.needs_every_log(attempt, Observed(gang, read)):
            read = list(await asyncio.gather(*(self._with_log(pod, _DIAGNOSIS_LINES, failures) for pod in pods)))
            if batch_job and batch_job.in_queue and not batch_job.suspended:
                gang = (await self._afresh(batch_job)).as_gang(pods)
        # Once a pod has its sandbox, its warnings about mounts and networks are out of date.
        stuck = (pod for pod in pods if pod.alive and pod.node and not (pod.started or pod.waiting or pod.has_sandbox))
        unexplained = [pod.uid for pod in stuck]
        if batch_job and gang and gang.may_create_pods:
            unexplained.insert(0, batch_job.uid)
        return Observed(gang, read, await self._warnings_about(unexplained[0]) if unexplained else [])

    async def _afresh(self, batch_job: BatchJob) -> BatchJob:
        """Read a Job from the server. The pods' watch can show the effect of a suspension before the Jobs' shows it."""
        try:
            return batch_job_from(await self._kube.get("Job", self._namespace, batch_job.name))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return batch_job

    async def _with_log(self, pod: Pod, lines: int, failures: int) -> Pod:
        """Return the pod with the last `lines` lines of its log, from the cache if they are recent enough."""
        if not pod.started or (pod.alive and (not lines or pod.node_silent)):
            return pod
        circumstances = (pod.alive, failures if pod.alive else None)
        reading = self._readings.get((pod.uid, lines))
        # Once a peer has failed, the diagnosis may depend on this pod's next line.
        fresh_for = float("inf") if not pod.alive else 0.5 if failures else _FRESH_SECONDS
        if not reading or reading.circumstances != circumstances or time.monotonic() - reading.at >= fresh_for:
            started_at = time.monotonic()
            tail = await self._tail(pod, lines) if lines else b""
            # The termination message repeats what matters, and outlives a log that was rotated or lost.
            ending = pod.ending.message.encode(errors="replace") if pod.ending else b""
            reading = _CachedLog(await asyncio.to_thread(log.read, [tail, b"\n", ending]), circumstances, started_at)
            self._readings[pod.uid, lines] = reading
        return dataclasses.replace(pod, log=reading.log)

    async def _tail(self, pod: Pod, lines: int) -> bytes:
        try:
            async with self._reads:
                return await self._kube.log_tail(self._namespace, pod.name, lines)
        except (ApiError, TimeoutError) as error:
            # These errors concern the pod or its node. A busy API server must not be mistaken for an empty log.
            if isinstance(error, ApiError) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise
            logger.warning("Cannot read the log of %s/%s: %r", self._namespace, pod.name, error)
            return b""

    async def _warnings_about(self, uid: str) -> list[Note]:
        # The first request waits for one poll interval, within which most pods start.
        read_at, notes = self._warnings.setdefault(uid, (time.monotonic(), []))
        if time.monotonic() - read_at >= _FRESH_SECONDS:
            events = await self._kube.warnings_about(self._namespace, uid)
            events.sort(key=lambda event: event.get("lastTimestamp") or "", reverse=True)
            notes = [Note(event.get("reason", ""), event.get("message", "")) for event in events]
            self._warnings[uid] = (time.monotonic(), notes)
        return notes
