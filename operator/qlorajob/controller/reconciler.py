"""Reconciles one job. It observes the job, decides, writes the status once, and then acts."""

import dataclasses
import logging
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Status
from qlorajob.controller import effects
from qlorajob.controller.cache import Cache
from qlorajob.controller.kube import ApiError, Kube
from qlorajob.controller.metrics import Metrics
from qlorajob.controller.observer import Observer
from qlorajob.diagnosis.kubelet import Note
from qlorajob.lifecycle import events, launching
from qlorajob.lifecycle.decide import KEPT_ATTEMPTS, decide
from qlorajob.lifecycle.model import POLL, HoldRoom, Observed, StartAttempt
from qlorajob.planning.validation import validate

logger = logging.getLogger(__name__)

# A Job that the watch has not shown by then may have been deleted unseen.
_WATCH_LAG_SECONDS = 30


@dataclasses.dataclass
class _AttemptState:
    """What the operator remembers about an attempt. It only saves requests, so a restart may lose it."""

    attempt: int | None
    observer: Observer
    next_launch_at: float = float("-inf")
    next_placeholders_at: float = float("-inf")
    refusal: Note | None = None


class Reconciler:
    """Brings each job's status and objects in line with what `decide` returns."""

    def __init__(self, kube: Kube, defaults: ClusterDefaults, cache: Cache, metrics: Metrics) -> None:
        self._kube, self._defaults, self._cache, self._metrics = kube, defaults, cache, metrics
        self._attempt_states: dict[str, _AttemptState] = {}
        self._replaced_versions: dict[str, str] = {}

    async def reconcile(self, uid: str) -> float | None:
        """Reconcile a job, and return the seconds after which it is due again even if nothing changes."""
        with self._metrics.reconcile_seconds.time(), self._metrics.reconcile_errors.count_exceptions():
            return await self._reconcile(uid)

    async def _reconcile(self, uid: str) -> float | None:
        job = self._cache.jobs.get(uid)
        if job is None or job["metadata"].get("deletionTimestamp"):
            self._attempt_states.pop(uid, None)
            self._replaced_versions.pop(uid, None)
            return None  # Kubernetes deletes its children through their owner references
        version = job["metadata"]["resourceVersion"]
        if self._replaced_versions.get(uid) == version:
            return None  # until the watch delivers the last write, another write would only conflict
        status = Status.model_validate(job.get("status", {}))
        needs = self._cache.chains.needs(uid)  # before any await, while the cache still has this version of the job
        observed = await self._observe(job, status)
        last = status.attempt or 0
        recent = range(max(1, last - 2 * KEPT_ATTEMPTS), last + 1)
        holder, placeholders = self._cache.attempt(job, names.PLACEHOLDERS)
        observed = dataclasses.replace(
            observed,
            kept_attempts=[number for number in recent if self._cache.attempt(job, number)[0]],
            placeholders=placeholders if holder else None,
            needs=needs,
        )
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
            self._metrics.count(status, decision.status)
        for event in events.between(status, decision.status):
            await effects.record_event(self._kube, job, event, now)
        for action in decision.actions:
            if isinstance(action, StartAttempt):
                await self._launch(job, decision.status, action.attempt)
            elif isinstance(action, HoldRoom):
                await self._hold_room(job, decision.status, action.pods)
            else:
                await effects.tear_down(self._kube, job, action, now)
        if decision.status.finished:
            self._attempt_states.pop(uid, None)
        return None if decision.wake_after is None else decision.wake_after.total_seconds()

    async def _observe(self, job: dict[str, Any], status: Status) -> Observed:
        batch_job, pods = self._cache.attempt(job, status.attempt)
        if not status.attempts or status.attempts[-1].end_time:
            return Observed(batch_job.as_gang(pods) if batch_job else None, pods)
        state = self._attempt_state(job, status.attempt)
        if batch_job:
            state.next_launch_at = float("-inf")
        observed = await state.observer.observe(status.attempts[-1], batch_job, pods)
        return dataclasses.replace(observed, warnings=[state.refusal]) if state.refusal and not batch_job else observed

    async def _launch(self, job: dict[str, Any], status: Status, attempt: int) -> None:
        """Create an attempt's objects. If the cluster refuses them, remember why and try again later."""
        state = self._attempt_state(job, attempt)
        if time.monotonic() < state.next_launch_at:
            return
        if self._defaults.label_avoided_nodes and status.remedies:
            await effects.label_nodes(self._kube, job["metadata"]["uid"], status.remedies.avoided_nodes)
        try:
            await effects.create_all(
                self._kube, launching.cluster_objects(validate(job, status), attempt, self._defaults)
            )
            state.refusal = None
        except effects.CreationRefused as refusal:
            state.refusal = Note("FailedCreate", str(refusal))
        state.next_launch_at = time.monotonic() + (POLL.total_seconds() if state.refusal else _WATCH_LAG_SECONDS)

    async def _hold_room(self, job: dict[str, Any], status: Status, pods: int) -> None:
        """Create the placeholders' Job. If the cluster refuses it, the job trains on and tries again later."""
        state = self._attempt_state(job, status.attempt)
        if time.monotonic() < state.next_placeholders_at:
            return
        state.next_placeholders_at = time.monotonic() + _WATCH_LAG_SECONDS
        try:
            await effects.create_all(self._kube, [launching.placeholders(validate(job, status), pods, self._defaults)])
        except effects.CreationRefused as refusal:
            logger.warning("%s/%s cannot grow: %s", job["metadata"]["namespace"], job["metadata"]["name"], refusal)

    def _attempt_state(self, job: dict[str, Any], attempt: int | None) -> _AttemptState:
        uid = job["metadata"]["uid"]
        if uid not in self._attempt_states or self._attempt_states[uid].attempt != attempt:
            self._attempt_states[uid] = _AttemptState(attempt, Observer(self._kube, job["metadata"]["namespace"]))
        return self._attempt_states[uid]
