"""Runs jobs in a cluster."""

import urllib.parse
import weakref
from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from pathlib import Path

from qlorajob.api import names
from qlorajob.api.report import Report
from qlorajob.client import outputs, report_pod
from qlorajob.client.backend import Object
from qlorajob.client.errors import JobNotFound
from qlorajob.client.log_lines import RankLine
from qlorajob.client.pod_logs import AttemptLog
from qlorajob.client.session import ClusterSession
from qlorajob.controller.kube import ApiError


class ClusterBackend:
    poll_seconds = 1.0

    def __init__(self, context: str | None, kubeconfig: str | None, volumes: Mapping[str, Path]) -> None:
        self._session, self._volumes = ClusterSession(kubeconfig, context), volumes
        self._call, self._kube = self._session.call, self._session.kube
        self.namespace = self._kube.namespace
        self._finalizer = weakref.finalize(self, self._session.close)

    def check(self, objects: Sequence[Object]) -> None:
        """The API server and the operator know what their cluster allows."""

    def apply(self, item: Object) -> Object:
        return self._call(self._kube.apply(item))

    def get(self, namespace: str, name: str) -> Object:
        async def get() -> Object:
            try:
                return await self._kube.get(names.KIND, _escaped(namespace), _escaped(name))
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND and not error.message.startswith("404 page"):
                    raise JobNotFound(error.message) from None
                raise

        if not name.strip("."):  # the URL would be that of all jobs
            raise JobNotFound(f"{name!r} is not a job's name")
        return self._call(get())

    def labelled(self, namespace: str, selector: str) -> Sequence[Object]:
        return self._call(self._kube.labelled(names.KIND, _escaped(namespace), selector))

    def set_suspend(self, job: Object, suspend: bool) -> None:
        metadata = job["metadata"]
        changes = {"metadata": {"uid": metadata["uid"]}, "spec": {"suspend": suspend}}
        self._call(self._kube.patch(names.KIND, metadata["namespace"], metadata["name"], changes))

    def delete(self, job: Object) -> None:
        async def delete(namespace: str, name: str, uid: str) -> None:
            try:
                await self._kube.delete(names.KIND, namespace, name, uid)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:  # another job has its name now
                    raise

        self._call(delete(*(job["metadata"][key] for key in ("namespace", "name", "uid"))))

    def log(self, job: Object, attempt: int, tail: int | None, follow: bool) -> Iterator[RankLine]:
        log = AttemptLog(self._kube, job, attempt)
        try:
            yield from self._call(log.so_far(tail, must_exist=not follow))
            while follow and (more := self._call(log.more())) is not None:
                yield from more
        finally:
            self._session.call_soon(log.close)

    def report(self, job: Object) -> Report:
        place = outputs.uri_of(job)
        if place.is_bucket or (place.is_volume and place.name in self._volumes):
            return outputs.report_of(job, self._volumes)
        return outputs.parsed(self._call(report_pod.read(self._kube, job)), job["spec"]["output"]["uri"])

    def close(self) -> None:
        self._finalizer()


def _escaped(name: str) -> str:
    return urllib.parse.quote(name, safe="")
