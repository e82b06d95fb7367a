"""Queues jobs for reconciling.

kopf serialises work for each object, but a job and its children must be serialised together.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30.0


class WorkQueue:
    """A queue in which a key waits at most once and is never worked on twice at the same time.

    `work` returns the seconds after which its key is due again, or None. If it raises, it is retried with back-off.
    """

    def __init__(self, work: Callable[[str], Awaitable[float | None]]) -> None:
        self._work = work
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._busy: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._retry_seconds: dict[str, float] = {}

    def add(self, key: str) -> None:
        """Queue a key, unless it is already waiting."""
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    async def serve(self, workers: int) -> None:
        """Work through the queue with this many workers, until cancelled."""
        await asyncio.gather(*(self._worker() for _ in range(workers)))

    async def _worker(self) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.discard(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            again_after = await self._attempt(key)
            self._busy.discard(key)
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif again_after is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(again_after, self.add, key)

    async def _attempt(self, key: str) -> float | None:
        delay = self._retry_seconds.pop(key, _FIRST_RETRY_SECONDS)
        try:
            return await self._work(key)
        except Exception:
            logger.exception("Reconciling %s failed; trying again in %.1f s", key, delay)
            self._retry_seconds[key] = min(2 * delay, _LONGEST_RETRY_SECONDS)
            return delay
