"""Creates objects for a check, and removes them however the command ends."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from qlorajob.controller.kube import REQUEST_ERRORS
from qlorajob.doctor import manifests
from qlorajob.doctor.inquiry import Inquiry, path
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Object, Refusal

_T = TypeVar("_T")
Reporter = Callable[[CheckResult], None]

_POLL_SECONDS = 0.5
_REMOVAL_SECONDS = 30
_SPARE_SECONDS = 60


class TemporaryObjects:
    """The objects of one check. The first is a Job that owns the others, and that expires if this process is killed."""

    def __init__(self, inquiry: Inquiry, pod: Object, seconds: int) -> None:
        self.name = f"qlorajob-doctor-{uuid.uuid4().hex[:6]}"
        self._inquiry, self._paths = inquiry, list[str]()
        self._owner = manifests.owner(self.name, seconds + _SPARE_SECONDS, pod)
        self._references: list[Object] = []

    async def create(self, item: Object) -> Answer:
        if not self._references:
            if isinstance(owner := await _uninterrupted(self._create(self._owner)), Refusal):
                return owner
            uid = owner["metadata"]["uid"]
            self._references = [{"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": uid}]
        return await _uninterrupted(self._create(item))

    async def _create(self, item: Object) -> Answer:
        namespace, labels = self._inquiry.namespace, item["metadata"].get("labels", {}) | {manifests.LABEL: self.name}
        metadata = item["metadata"] | {"namespace": namespace, "labels": labels, "ownerReferences": self._references}
        created = await self._inquiry.create(item | {"metadata": metadata})
        if not isinstance(created, Refusal):
            self._paths.append(path(item["apiVersion"], item["kind"], namespace, metadata["name"]))
        return created

    async def remove(self) -> bool:
        """Delete the objects and their pods, and tell whether they have gone."""

        async def is_gone(path: str) -> bool:
            found = await self._inquiry.metadata(path)
            return isinstance(found, Refusal) and found.is_missing

        async def all_gone() -> bool:
            return all([await is_gone(path) for path in self._paths])

        with contextlib.suppress(*REQUEST_ERRORS):
            for each in reversed(self._paths):
                await self._inquiry.ask("DELETE", each, {"propagationPolicy": "Foreground"})
            return await poll(all_gone, bool, _REMOVAL_SECONDS)
        return False


@contextlib.asynccontextmanager
async def temporary_objects(
    inquiry: Inquiry, pod: Object, seconds: int, report: Reporter
) -> AsyncIterator[TemporaryObjects]:
    """Yield a set of objects that is needed for up to `seconds`. `pod` is one that the namespace admits."""
    objects = TemporaryObjects(inquiry, pod, seconds)

    async def remove() -> None:
        if not await objects.remove():
            message = f"The objects with the label {manifests.LABEL}={objects.name} have not gone yet."
            fix = f"Kubernetes removes them within {seconds + _SPARE_SECONDS} s, unless a finalizer holds them."
            report(Check("cleanup").warning(message, fix))

    try:
        yield objects
    finally:
        await _uninterrupted(remove())


async def poll(read: Callable[[], Awaitable[_T]], is_final: Callable[[_T], bool], seconds: float) -> _T:
    """Read until the answer is final or the time is up, and return the last answer."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while not is_final(answer := await read()) and loop.time() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return answer


async def _uninterrupted(work: Awaitable[_T]) -> _T:
    """Finish `work` before a first cancellation takes effect. A second one ends it at once."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
