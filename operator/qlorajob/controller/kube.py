"""Makes the Kubernetes API calls of the operator and the commands, on plain dictionaries."""

import contextlib
import json
import os
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import aiohttp
from kubernetes.aio import client, config

from qlorajob.api import names
from qlorajob.controller.resources import path_of

Object = dict[str, Any]

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PAGE_SIZE = 500
_TIMEOUT_SECONDS = 30
_LOG_TIMEOUT_SECONDS = 5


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
    """A connection to a cluster's API server."""

    def __init__(self, api: Any) -> None:
        self._api = api

    @classmethod
    async def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> "Kube":
        """Connect as kubectl does. The pod's own cluster is used only if no kubeconfig names another."""
        try:
            await config.load_kube_config(kubeconfig, context, persist_config=False)
            os.environ.pop("KUBERNETES_SERVICE_HOST", None)  # otherwise kopf would watch the pod's own cluster
        except config.ConfigException:
            if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise
            config.load_incluster_config()
        settings = client.Configuration.get_default_copy()
        # The proxy is looked up once. aiohttp would look for it and a .netrc on another thread at every request.
        settings.proxy = settings.proxy or _proxy_for(settings.host)
        settings.client_session_kwargs = {"trust_env": False}
        return cls(client.ApiClient(settings))

    async def close(self) -> None:
        await self._api.close()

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

    async def apply(self, item: Object) -> None:
        """Create or update an object with server-side apply."""
        path = path_of(item["kind"], item["metadata"]["namespace"], item["metadata"]["name"])
        query = {"fieldManager": "qlorajob", "force": "true", "fieldValidation": "Strict"}
        await self.request("PATCH", path, item, query, content_type="application/apply-patch+yaml")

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
        _, url, headers, *_ = await self._api.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Content-Type": content_type, "Accept": accept},
            auth_settings=["BearerToken"],
        )
        # The body bypasses param_serialize, which would walk and copy what is already plain data.
        response = await self._api.call_api(method, url, headers, body, _request_timeout=timeout)
        content: bytes = await response.read()
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ApiError(response.status, content)
        return content


def _proxy_for(server: str) -> str | None:
    url = urllib.parse.urlsplit(server)
    return None if urllib.request.proxy_bypass(url.hostname or "") else urllib.request.getproxies().get(url.scheme)


def _parsed(content: bytes) -> Object:
    return dict(json.loads(content))
