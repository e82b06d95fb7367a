"""Reads and follows the logs of an attempt's pods."""

import asyncio
import contextlib
import heapq
import warnings
from collections.abc import Iterable
from http import HTTPStatus

from qlorajob.api import names
from qlorajob.api.status import Status
from qlorajob.client import log_lines
from qlorajob.client.backend import Object
from qlorajob.client.errors import ClientError, JobNotFound
from qlorajob.client.log_lines import RankLine
from qlorajob.controller.kube import REQUEST_ERRORS, ApiError, Kube
from qlorajob.diagnosis import pods
from qlorajob.diagnosis.pods import Pod

_LOOK_SECONDS = 1.0
_FAILED_LOOKS_IN_A_ROW = 60
_FAILED_READS_OF_AN_ENDED_POD = 3


class LogPosition:
    """How far a pod's log has been read. A new request can start only at a whole second, and so repeats lines."""

    def __init__(self) -> None:
        self.time: str | None = None
        self._lines_at_that_time = self._to_skip = 0
        self._partial = b""

    def restart(self) -> None:
        self._to_skip, self._partial = self._lines_at_that_time, b""

    def fresh(self, chunk: bytes) -> bytes:
        """Return the whole lines that end in this chunk and have not been seen."""
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        return b"".join(
            line + b"\n" for line in lines if self._is_new(line.partition(b" ")[0].decode(errors="replace"))
        )

    def _is_new(self, time: str) -> bool:
        if self._to_skip and self.time and time <= self.time:
            self._to_skip -= time == self.time
            return False
        self._to_skip = 0
        self._lines_at_that_time = self._lines_at_that_time + 1 if time == self.time else 1
        self.time = time
        return True


class AttemptLog:
    def __init__(self, kube: Kube, job: Object, attempt: int) -> None:
        self._kube, self._job, self._attempt = kube, job, attempt
        self._namespace, self._name = job["metadata"]["namespace"], job["metadata"]["name"]
        self._positions: dict[str, LogPosition] = {}
        self._streams: dict[str, asyncio.Task[None]] = {}
        self._complete: set[str] = set()
        self._failed_reads: dict[str, int] = {}
        self._arrived: list[RankLine] = []
        self._is_over = False
        self._failed_looks = 0

    async def so_far(self, tail: int | None, must_exist: bool) -> Iterable[RankLine]:
        """Return the lines that the pods have written, merged by time."""

        async def read(pod: Pod) -> Iterable[RankLine]:
            try:
                # With no line at all, there would be no time to go on from.
                log = await self._kube.dated_log(self._namespace, pod.name, 1 if tail == 0 else tail)
            except ApiError as error:
                self._cannot_read(pod, error)
                return []
            return [] if (lines := self._lines(pod, log)) and tail == 0 else lines

        started = await self._started_pods()
        if must_exist and not started:
            raise ClientError(f"attempt {self._attempt} of {self._name} has no pod that has started and still exists")
        return heapq.merge(*await asyncio.gather(*map(read, started)), key=lambda line: line.time)

    async def more(self) -> list[RankLine] | None:
        """Wait a moment, and return the lines that have come since. Return None once no more can come."""
        if self._is_over:
            return None
        try:
            self._is_over, self._failed_looks = await self._look(), 0
        except REQUEST_ERRORS as error:
            self._failed_looks += 1
            is_final = isinstance(error, ApiError) and error.status < HTTPStatus.TOO_MANY_REQUESTS
            if is_final or self._failed_looks > _FAILED_LOOKS_IN_A_ROW:
                raise
        await asyncio.sleep(0 if self._is_over else _LOOK_SECONDS)
        arrived, self._arrived = self._arrived, []
        return sorted(arrived, key=lambda line: line.time)

    def close(self) -> None:
        for stream in self._streams.values():
            stream.cancel()

    async def _look(self) -> bool:
        """Open a stream for each pod that lacks one. Return whether the attempt has ended and all is read."""
        job = await self._kube.get(names.KIND, self._namespace, self._name)  # before the pods, so that none is missed
        if job["metadata"]["uid"] != self._job["metadata"]["uid"]:
            raise JobNotFound(f"{self._name} was deleted, and another job has its name now")
        status = Status.model_validate(job["status"])
        has_ended = status.finished or all(each.end_time for each in status.attempts if each.number == self._attempt)
        unread = [pod for pod in await self._started_pods() if pod.name not in self._complete]
        for pod in unread:
            if pod.name not in self._streams or self._streams[pod.name].done():
                self._streams[pod.name] = asyncio.create_task(self._stream(pod, has_ended and pod.node_silent))
        # The stream of a pod that is gone ends by itself, unless its node is lost. It has had a look's time for that.
        return has_ended and not unread

    async def _stream(self, pod: Pod, is_lost: bool) -> None:
        """Read until the connection ends. The log is whole only if its container had ended before the request."""
        (position := self._positions.setdefault(pod.name, LogPosition())).restart()
        try:
            chunks = self._kube.followed_log(self._namespace, pod.name, position.time)
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    self._arrived += self._lines(pod, chunk)
        except REQUEST_ERRORS as error:
            if is_lost or not pod.alive:
                self._failed_reads[pod.name] = self._failed_reads.get(pod.name, 0) + 1
                if self._failed_reads[pod.name] >= _FAILED_READS_OF_AN_ENDED_POD:
                    self._cannot_read(pod, error)
                    self._complete.add(pod.name)
        else:
            self._complete |= set() if pod.alive else {pod.name}

    async def _started_pods(self) -> list[Pod]:
        selector = f"{names.UID_LABEL}={self._job['metadata']['uid']},{names.ATTEMPT_LABEL}={self._attempt}"
        found = map(pods.from_object, await self._kube.labelled("Pod", self._namespace, selector))
        return [pod for pod in found if pod.started]

    def _lines(self, pod: Pod, chunk: bytes) -> list[RankLine]:
        fresh = self._positions.setdefault(pod.name, LogPosition()).fresh(chunk)
        return list(log_lines.lines(fresh, self._attempt, log_lines.ranks_of(self._job, self._attempt, pod.index)))

    def _cannot_read(self, pod: Pod, error: Exception) -> None:
        warnings.warn(f"cannot read {pod.name}: {getattr(error, 'message', error)}", stacklevel=1)
