"""Elects one replica to do the work, through a Lease.

It is written here because kopf has no Lease election, and the Kubernetes client's is broken.
"""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime
from http import HTTPStatus

from qlorajob.controller.kube import REQUEST_ERRORS, ApiError, Kube, Object

logger = logging.getLogger(__name__)

_DURATION_SECONDS = 15
_GIVE_UP_SECONDS = 10
_RETRY_SECONDS = 2


class LeaderElection:
    """One replica's part in the election."""

    def __init__(self, kube: Kube, namespace: str, name: str, identity: str) -> None:
        self._kube, self._namespace, self._name, self._identity = kube, namespace, name, identity
        self._seen: Object = {}
        self._seen_at = self._renewed_at = 0.0

    async def win(self) -> None:
        """Wait until this replica holds the Lease."""
        while not await self._hold():
            await asyncio.sleep(_RETRY_SECONDS)
        logger.info("This replica, %s, leads", self._identity)

    async def until_lost(self) -> None:
        """Keep renewing the Lease. If that fails, return before any other replica can have taken it."""
        with contextlib.suppress(TimeoutError):
            while True:
                async with asyncio.timeout(self._renewed_at + _GIVE_UP_SECONDS - time.monotonic()):
                    await asyncio.sleep(_RETRY_SECONDS)
                    await self._hold()

    async def resign(self) -> None:
        """Release the Lease, so that the next replica need not wait for it to expire."""
        with contextlib.suppress(*REQUEST_ERRORS):
            async with asyncio.timeout(_RETRY_SECONDS):
                lease = await self._kube.get("Lease", self._namespace, self._name)
                if lease["spec"].get("holderIdentity") == self._identity:
                    await self._kube.replace(lease | {"spec": {}})

    async def _hold(self) -> bool:
        """Try to take or renew the Lease, and tell whether that worked."""
        asked_at = time.monotonic()
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": _DURATION_SECONDS, "renewTime": now}
        try:
            lease = await self._lease()
            if not self._is_free(lease["spec"]):
                return False
            await self._kube.replace(lease | {"spec": spec})  # if two replicas race, the second gets a conflict
        except REQUEST_ERRORS as error:
            logger.warning("Cannot hold the Lease: %r", error)
            return False
        self._renewed_at = asked_at
        return True

    async def _lease(self) -> Object:
        try:
            return await self._kube.get("Lease", self._namespace, self._name)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        metadata = {"namespace": self._namespace, "name": self._name}
        await self._kube.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata})
        return await self._lease()

    def _is_free(self, spec: Object) -> bool:
        """Tell whether this replica may take the Lease.

        Expiry is measured by how long the Lease has looked unchanged from here, because the holder's clock may differ.
        """
        if spec != self._seen:
            self._seen, self._seen_at = spec, time.monotonic()
        expired = time.monotonic() - self._seen_at > _DURATION_SECONDS
        return expired or spec.get("holderIdentity") in (None, "", self._identity)
