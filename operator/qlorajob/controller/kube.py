"""Makes the Kubernetes API calls of the operator and the commands, on plain dictionaries."""

import contextlib
import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from http import HTTPStatus
from typing import Any

import aiohttp

from qlorajob.api import names
from qlorajob.controller.connection import ApiConnection
from qlorajob.controller.kubeconfig import choose
from qlorajob.controller.resources import path_of

Object = dict[str, Any]

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PAGE_SIZE = 500
_CONNECTIONS = 100
_TIMEOUT_SECONDS = 30
_LOG_TIMEOUT_SECONDS = 5
_SILENT_STREAM_SECONDS = 60  # a connection to a lost node is silent too, and never ends


class ApiError(Exception):
    """The API server answered with an error status."""

    def __init__(self, status: int, body: bytes) -> None:
        self.status = status
        self.message = body.decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError, TypeError):
            self.message = json.loads(body)["message"]
        super().__init__(f"{status}: {self.message}")


REQUEST_ERRORS = (ApiError, aiohttp.ClientError, TimeoutError)


class Kube:
    """A client of a cluster's API server. `namespace` is the one that kubectl would use without a flag."""

    def __init__(self, connection: ApiConnection, namespace: str) -> None:
        self.connection, self.namespace = connection, namespace
        self._session = connection.session(_CONNECTIONS)
        self._streams = connection.session()  # one from each of a job's pods would leave the others no connection

    @classmethod
    async def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> "Kube":
        """Connect as kubectl does. The pod's own cluster is used only if no kubeconfig names another."""
        chosen = choose(kubeconfig, context)
        connection = ApiConnection(chosen)
        await connection.log_in()  # here no request's time limit runs while the user signs in
        return cls(connection, chosen.namespace)

    async def close(self) -> None:
        await self._session.close()
        await self._streams.close()
        await self.connection.close()

    async def uids(self, kind: str, namespace: str, selector: str = "") -> set[str]:
        """Return the uids of the objects of a kind. An empty `namespace` means all namespaces."""
        found: set[str] = set()
        query = {"labelSelector": selector, "limit": _PAGE_SIZE}
        while True:
            page = _parsed(await self.request("GET", path_of(kind, namespace), query=query, accept=_METADATA_ONLY))
            found |= {item["metadata"]["uid"] for item in page["items"] or ()}
            if not (more := page["metadata"].get("continue")):
                return found
            query["continue"] = more

    async def get(self, kind: str, namespace: str, name: str) -> Object:
        return _parsed(await self.request("GET", path_of(kind, namespace, name)))

    async def labelled(self, kind: str, namespace: str, selector: str) -> Sequence[Object]:
        """Return the objects of a kind that match a label selector."""
        items: Sequence[Object] = _parsed(
            await self.request("GET", path_of(kind, namespace), query={"labelSelector": selector})
        )["items"]
        return items

    async def apply(self, item: Object) -> Object:
        """Create or update an object with server-side apply, and return it."""
        path = path_of(item["kind"], item["metadata"]["namespace"], item["metadata"]["name"])
        query = {"fieldManager": "qlorajob", "force": "true", "fieldValidation": "Strict"}
        return _parsed(await self.request("PATCH", path, item, query, content_type="application/apply-patch+yaml"))

    async def create(self, item: Object) -> None:
        await self.request("POST", path_of(item["kind"], item["metadata"]["namespace"]), item)

    async def replace(self, item: Object) -> None:
        await self.request("PUT", path_of(item["kind"], item["metadata"]["namespace"], item["metadata"]["name"]), item)

    async def replace_status(self, job: Mapping[str, Any], status: Object) -> Object:
        """Write a job's status.

        This conflicts if the job has changed since it was read, so a stale decision is never stored.
        """
        path = path_of(names.KIND, job["metadata"]["namespace"], job["metadata"]["name"])
        return _parsed(await self.request("PUT", f"{path}/status", {**job, "status": status}))

    async def patch(self, kind: str, namespace: str, name: str, changes: Object) -> None:
        """Apply a merge patch, and do nothing if the object is gone."""
        await self._unless_gone("PATCH", path_of(kind, namespace, name), changes)

    async def delete(self, kind: str, namespace: str, name: str, uid: str) -> None:
        """Delete the object with this name and uid, and do nothing if it is gone."""
        await self._unless_gone(
            "DELETE", path_of(kind, namespace, name), {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        )

    async def warnings_about(self, namespace: str, uid: str) -> list[Object]:
        """Return the warning events about the object with this uid."""
        query = {"fieldSelector": f"involvedObject.uid={uid},type=Warning", "limit": 50}
        return list(_parsed(await self.request("GET", path_of("Event", namespace), query=query))["items"])

    async def log_tail(self, namespace: str, pod: str, lines: int) -> bytes:
        """Return the last lines of a pod's log.

        The runtime cuts lines at 16 KiB and the kubelet counts the pieces, so `lines` also limits the size.
        """
        query = {"container": names.CONTAINER, "tailLines": lines}
        return await self.request(
            "GET", f"{path_of('Pod', namespace, pod)}/log", query=query, timeout=_LOG_TIMEOUT_SECONDS
        )

    async def dated_log(self, namespace: str, pod: str, lines: int | None) -> bytes:
        """Return a pod's log, or its last lines, with a timestamp on each line."""
        query: Object = {"container": names.CONTAINER, "timestamps": "true"} | (
            {} if lines is None else {"tailLines": lines}
        )
        return await self.request("GET", f"{path_of('Pod', namespace, pod)}/log", query=query)

    async def followed_log(self, namespace: str, pod: str, since: str | None) -> AsyncGenerator[bytes, None]:
        """Yield a pod's log with timestamps as it is written, from the second of the time `since`."""
        query = {"container": names.CONTAINER, "timestamps": "true", "follow": "true"}
        async with self._streams.get(
            f"{self.connection.server}{path_of('Pod', namespace, pod)}/log",
            params=query | ({"sinceTime": since} if since else {}),
            timeout=aiohttp.ClientTimeout(sock_connect=_TIMEOUT_SECONDS, sock_read=_SILENT_STREAM_SECONDS),
        ) as response:
            if response.status >= HTTPStatus.BAD_REQUEST:
                raise ApiError(response.status, await response.read())
            async for chunk in response.content.iter_any():
                yield chunk

    async def _unless_gone(self, method: str, path: str, body: Object) -> None:
        try:
            await self.request(method, path, body)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: Object | None = None,
        timeout: int = _TIMEOUT_SECONDS,
        accept: str = "*/*",
        content_type: str | None = None,
    ) -> bytes:
        """Make any request, and return the answer's body. An error status raises `ApiError`."""
        content_type = content_type or ("application/merge-patch+json" if method == "PATCH" else "application/json")
        async with self._session.request(
            method,
            self.connection.server + path,
            params=query,
            json=body,
            headers={"Content-Type": content_type, "Accept": accept},
            timeout=aiohttp.ClientTimeout(total=timeout),
        ) as response:
            content = await response.read()
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ApiError(response.status, content)
        return content


def _parsed(content: bytes) -> Object:
    return dict(json.loads(content))
