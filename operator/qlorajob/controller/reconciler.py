"""Observe, decide, write the status once, act."""

import dataclasses
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Status
from qlorajob.controller import effects
from qlorajob.controller.cache import Cache
from qlorajob.controller.kube import ApiError, Kube
from qlorajob.controller.metrics import Metrics
from qlorajob.controller.observer import Observer
from qlorajob.diagnosis.pods import Note
from qlorajob.lifecycle import events, launching
from qlorajob.lifecycle.decide import KEPT_ATTEMPTS, decide
from qlorajob.lifecycle.model import POLL, Observed, StartAttempt
from qlorajob.planning.validation import validate

# A Job that the watch has not shown by then may have been deleted unseen.
_WATCH_LAG_SECONDS = 30


@dataclasses.dataclass
class _AttemptState:
    """About one attempt. It only saves requests: after a restart the same decisions follow without it."""

    attempt: int | None
    observer: Observer
    next_launch_at: float = float("-inf")
    refusal: Note | None = None


class Reconciler:
    def __init__(self, kube: Kube, defaults: ClusterDefaults, cache: Cache, metrics: Metrics) -> None:
        self._kube, self._defaults, self._cache, self._metrics = kube, defaults, cache, metrics
        self._memories: dict[str, _AttemptState] = {}
        self._replaced_versions: dict[str, str] = {}

    async def reconcile(self, uid: str) -> float | None:
        """Returns the seconds after which the job needs another look, even if nothing changes."""
        with self._metrics.reconcile_seconds.time(), self._metrics.reconcile_errors.count_exceptions():
            return await self._reconcile(uid)

    async def _reconcile(self, uid: str) -> float | None:
        job = self._cache.jobs.get(uid)
        if job is None or job["metadata"].get("deletionTimestamp"):
            self._memories.pop(uid, None)
            self._replaced_versions.pop(uid, None)
            return None  # its children go by their owner references
        version = job["metadata"]["resourceVersion"]
        if self._replaced_versions.get(uid) == version:
            return None  # the watch has yet to bring the last write, and until then another would only conflict
        status = Status.model_validate(job.get("status", {}))
        observed = await self._observe(job, status)
        last = status.attempt or 0
        recent = range(max(1, last - 2 * KEPT_ATTEMPTS), last + 1)
        observed = dataclasses.replace(observed, kept_attempts=[n for n in recent if self._cache.attempt(job, n)[0]])
        now = datetime.now(UTC).replace(microsecond=0)
        decision = decide(job, status, observed, self._defaults, now)
        if decision.status != status:
            try:
                job = await self._kube.replace_status(job, decision.status.to_wire())
            except ApiError as error:
                if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    return POLL.total_seconds()  # the watch will most likely bring the newer object first
                raise
            if job["metadata"]["resourceVersion"] != version:
                self._replaced_versions[uid] = version
            self._metrics.count(job["spec"], status, decision.status)
        for event in events.between(status, decision.status):
            await effects.record_event(self._kube, job, event, now)
        for action in decision.actions:
            if isinstance(action, StartAttempt):
                await self._launch(job, decision.status, action.attempt)
            else:
                await effects.tear_down(self._kube, job, action, now)
        if decision.status.finished:
            self._memories.pop(uid, None)
        return None if decision.wake_after is None else decision.wake_after.total_seconds()

    async def _observe(self, job: dict[str, Any], status: Status) -> Observed:
        batch_job, pods = self._cache.attempt(job, status.attempt)
        if not status.attempts or status.attempts[-1].end_time:
            return Observed(batch_job.as_gang(pods) if batch_job else None, pods)
        memory = self._memory(job, status.attempt)
        if batch_job:
            memory.next_launch_at = float("-inf")
        observed = await memory.observer.observe(status.attempts[-1], batch_job, pods)
        return (
            dataclasses.replace(observed, warnings=[memory.refusal]) if memory.refusal and not batch_job else observed
        )

    async def _launch(self, job: dict[str, Any], status: Status, attempt: int) -> None:
        memory = self._memory(job, attempt)
        if time.monotonic() < memory.next_launch_at:
            return
        try:
            await effects.create_all(
                self._kube, launching.cluster_objects(validate(job, status), attempt, self._defaults)
            )
            memory.refusal = None
        except effects.CreationRefused as refusal:
            memory.refusal = Note("FailedCreate", str(refusal))
        memory.next_launch_at = time.monotonic() + (POLL.total_seconds() if memory.refusal else _WATCH_LAG_SECONDS)

    def _memory(self, job: dict[str, Any], attempt: int | None) -> _AttemptState:
        uid = job["metadata"]["uid"]
        if uid not in self._memories or self._memories[uid].attempt != attempt:
            self._memories[uid] = _AttemptState(attempt, Observer(self._kube, job["metadata"]["namespace"]))
        return self._memories[uid]
