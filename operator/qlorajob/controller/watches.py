"""Connects kopf's watches to the cache and the queue. kopf itself stores nothing on any object."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

import kopf
import tenacity

from qlorajob.api import names
from qlorajob.controller.cache import Cache
from qlorajob.controller.kube import REQUEST_ERRORS, Kube
from qlorajob.controller.queue import WorkQueue

logger = logging.getLogger(__name__)

_JOBS = (names.GROUP, names.VERSION, names.PLURAL)
_BATCH_JOBS = ("batch", "v1", "jobs")
_PODS = ("", "v1", "pods")
_AUDIT_SECONDS, _RETRY_SECONDS = 30, 5
_LOOK_SECONDS, _LOOKS_BETWEEN_LISTS = 0.05, 100


class _NoDiffs(kopf.DiffBaseStorage):
    """A storage that turns off kopf's diffs. No handler uses them, and they copy each object several times."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


class Watches:
    """Watches QLoraJobs, Jobs and pods, keeps the cache current, and queues each job that changes."""

    def __init__(self, kube: Kube, cache: Cache, queue: WorkQueue, namespaces: Sequence[str]) -> None:
        self._kube, self._cache, self._queue, self._namespaces = kube, cache, queue, namespaces
        self._has_logged_in = False

    async def watch(self, stop: asyncio.Event) -> None:
        """Run kopf's watches until `stop` is set."""
        registry = kopf.OperatorRegistry()
        for resource in (_JOBS, _BATCH_JOBS, _PODS):
            kopf.on.event(*resource, id=resource[-1], registry=registry)(self._take)
        kopf.on.login(registry=registry)(self._log_in)
        await kopf.operator(
            registry=registry,
            settings=_settings(),
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
            standalone=True,
            stop_flag=stop,
        )

    async def until_filled(self) -> None:
        """Wait until the cache holds all that exists. Until then, a pod could be mistaken for a missing one."""
        missing = await self._existing()
        while True:
            for _ in range(_LOOKS_BETWEEN_LISTS):
                if not (missing := missing - self._cache.uids()):
                    return
                await asyncio.sleep(_LOOK_SECONDS)
            missing &= await self._existing()  # an object deleted before its watch began never arrives

    async def audit(self) -> None:
        """Regularly drop the cached objects that no longer exist.

        An expired watch starts again from a fresh list, which does not report what was deleted in between.
        """
        while True:
            await asyncio.sleep(_AUDIT_SECONDS)
            known = self._cache.uids()
            for uid in known - await self._existing():
                self._queue_all(self._cache.forget(uid))

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(REQUEST_ERRORS),
        wait=tenacity.wait_fixed(_RETRY_SECONDS),
        before_sleep=tenacity.before_sleep_log(logger, logging.WARNING),
    )
    async def _existing(self) -> set[str]:
        """Return the uids of all objects that the cache should hold, and retry until the API server answers."""
        kinds = {names.KIND: "", "Job": names.UID_LABEL, "Pod": names.UID_LABEL}
        lists = [(kind, namespace, labels) for kind, labels in kinds.items() for namespace in self._namespaces or [""]]
        return {uid for each in lists for uid in await self._kube.uids(*each)}

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        """Give kopf a session with our own server, proxy and credentials.

        The session renews its credentials itself, so kopf asks again only if new ones were refused too.
        """
        if self._has_logged_in:
            logger.warning("A watch lost its session, most likely because the cluster refuses the credentials")
            await asyncio.sleep(_RETRY_SECONDS)  # kopf would ask again without a pause
        self._has_logged_in = True
        connection = self._kube.connection
        return kopf.AiohttpSession(server=connection.server, aiohttp_session=connection.session())

    async def _take(self, event: kopf.RawEvent, **_: Any) -> None:
        item = event["object"]
        is_gone = event["type"] == "DELETED"
        self._queue_all(self._cache.forget(item["metadata"]["uid"]) if is_gone else self._cache.keep(item))

    def _queue_all(self, uids: set[str]) -> None:
        for uid in uids:
            self._queue.add(uid)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.scanning.disabled = True  # it would need the right to list every CRD and namespace
    # These timeouts end a watch that a load balancer has silently dropped.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    # The default would leave a watch down long after its server is up.
    settings.networking.error_backoffs = [1, 1, *[2] * 60]
    for resource in (_BATCH_JOBS, _PODS):
        settings.watching.label_selectors[resource] = names.UID_LABEL
    return settings
