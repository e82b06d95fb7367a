"""Follows and controls one job that has been submitted."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any

import tenacity

from qlorajob.api.report import Report
from qlorajob.api.status import Phase, Progress, Status
from qlorajob.client.backend import Backend, Object
from qlorajob.client.errors import ClientError, ClusterUnreachable, JobFailed, JobNotFound, NoReport
from qlorajob.client.log_lines import RankLine

_FAILED_POLLS_IN_A_ROW = 60


class Job:
    """A submitted job. If it is deleted and another takes its name, this is still the first one."""

    def __init__(self, backend: Backend, namespace: str, name: str, found: Object) -> None:
        self._backend, self.namespace, self.name = backend, namespace, name
        self.manifest: dict[str, Any] = found
        """The job's object as it was last read, with its status."""

    def __repr__(self) -> str:
        return f"<Job {self.namespace}/{self.name}: {self.last_status.phase or 'submitted'}>"

    @property
    def last_status(self) -> Status:
        """The status as it was last read. This asks nobody."""
        return Status.model_validate(self.manifest.get("status", {}))

    def status(self) -> Status:
        """Read the job's status."""
        found = self._backend.get(self.namespace, self.name)
        if found.get("metadata", {}).get("uid") != self.manifest.get("metadata", {}).get("uid"):
            raise JobNotFound(f"{self.name} was deleted, and another job has its name now")
        self.manifest = found
        return self.last_status

    def watch(self, timeout: float | None = None) -> Iterator[Status]:
        """Yield the status, and then each change of it up to the final one. Raise TimeoutError after `timeout` s."""
        deadline = None if timeout is None else time.monotonic() + timeout
        yield (status := self._status_despite_outages(deadline))
        while not status.finished:
            left = self._backend.poll_seconds if deadline is None else deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"{self.name} is still {status.phase or 'new'} after {timeout:g} s")
            time.sleep(min(left, self._backend.poll_seconds))
            before, status = status, self._status_despite_outages(deadline)
            if status != before:
                yield status

    def progress(self, timeout: float | None = None) -> Iterator[Progress]:
        """Yield each new step and loss that the status shows, until the job ends. Raise JobFailed if it fails."""
        reported = (status.progress for status in self.watch(timeout) if status.progress)
        yield from (progress for progress, _ in itertools.groupby(reported))
        self._raise_if_failed()

    def wait(self, timeout: float | None = None, *, until: Phase = Phase.SUCCEEDED) -> Status:
        """Return the status once the job is in that phase or has succeeded. Raise JobFailed if it fails."""
        for status in self.watch(timeout):
            # An edit that the operator has yet to see may end the phase.
            if status.phase == until and status.observed_generation >= self.manifest["metadata"]["generation"]:
                return status
        self._raise_if_failed()
        return self.last_status

    def logs(
        self, *, attempt: int | None = None, rank: int | None = None, tail: int | None = None, follow: bool = False
    ) -> Iterator[RankLine]:
        """Yield the lines of an attempt's pods, merged by time. By default that is the last attempt.

        `tail` limits each pod's earlier lines. `follow` waits for the pods, and goes on until the job ends, through any
        later attempts, or until the attempt ends if one is named.
        """
        latest = self.status().attempt or 1
        if follow:
            lines = self._followed([attempt] if attempt else itertools.count(latest), tail)
        else:
            lines = self._backend.log(self.manifest, attempt or latest, tail, follow=False)
        return (line for line in lines if rank is None or rank in line.ranks)

    def suspend(self) -> None:
        """Have the job save a checkpoint and free its GPUs. `wait(until=Phase.SUSPENDED)` waits for that."""
        self._set_suspend(True)

    def resume(self) -> None:
        """Let a suspended job go on from its checkpoint."""
        self._set_suspend(False)

    def delete(self) -> None:
        """Delete the job and its pods, which save a checkpoint first. The output stays."""
        self._backend.delete(self.manifest)

    def report(self) -> Report:
        """Fetch the `report.json` of a job that has succeeded."""
        status = self.last_status if self.last_status.finished else self.status()
        if "script" in self.manifest["spec"]:
            raise NoReport(f"{self.name} runs its own script, and only the built-in trainer writes a report")
        if status.phase is not Phase.SUCCEEDED:  # a report in its output may be another job's
            raise NoReport(f"{self.name} is {status.phase or 'new'}, and only a job that has succeeded has a report")
        return self._backend.report(self.manifest)

    def _status_despite_outages(self, deadline: float | None = None) -> Status:
        """A job can run for days, so watching it must outlast a restart of the API server."""
        stop: tenacity.stop.stop_base = tenacity.stop_after_attempt(1 + _FAILED_POLLS_IN_A_ROW)
        if deadline is not None:
            stop |= tenacity.stop_after_delay(deadline - time.monotonic())
        retry, wait = tenacity.retry_if_exception_type(ClusterUnreachable), self._backend.poll_seconds
        return tenacity.Retrying(retry=retry, wait=tenacity.wait_fixed(wait), stop=stop, reraise=True)(self.status)

    def _raise_if_failed(self) -> None:
        if (status := self.last_status).phase is Phase.FAILED:
            raise JobFailed(self.name, status)

    def _followed(self, attempts: Iterable[int], tail: int | None) -> Iterator[RankLine]:
        """Follow each of these attempts once it has begun, until the job ends."""
        for number in attempts:
            if not any((status.attempt or 0) >= number for status in self.watch()):
                return
            yield from self._backend.log(self.manifest, number, tail, follow=True)
            tail = None

    def _set_suspend(self, suspend: bool) -> None:
        if (status := self.status()).finished:
            raise ClientError(f"{self.name} has {status.phase}, which is final: delete it and apply it again".lower())
        self._backend.set_suspend(self.manifest, suspend)
