"""Asks the API server for objects. A refusal is an answer like any other, since it decides a check's result."""

import json
import urllib.parse
from http import HTTPStatus

from qlorajob.controller.kube import ApiError, Kube
from qlorajob.doctor.judge.results import Answer, Listing, Object, Refusal

_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_PAGE_SIZE = 500


def path(api_version: str, kind: str, namespace: str | None = None, name: str | None = None) -> str:
    """Return the path of an object or its collection, for any kind whose plural is regular."""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    parts = ("namespaces", namespace, plural, name) if namespace else (plural, name)
    return "/".join([api_path(api_version), *(urllib.parse.quote(part, safe="") for part in parts if part)])


def api_path(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


class Inquiry:
    """The requests that the checks of one namespace make."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self.namespace = kube, namespace

    async def get(self, path: str) -> Answer:
        return await self.ask("GET", path)

    async def metadata(self, path: str) -> Answer:
        """Get an object without its contents, so that a Secret's data never leaves the server."""
        return await self.ask("GET", path, accept=_METADATA_ONLY)

    async def listing(self, path: str, **selectors: str) -> Listing:
        items: list[Object] = []
        query: Object = {"limit": _PAGE_SIZE, **selectors}
        while not isinstance(page := await self.ask("GET", path, query=query), Refusal):
            items += page["items"] or ()
            if not (more := page["metadata"].get("continue")):
                return items
            query["continue"] = more
        return page

    async def version_of(self, group: str) -> str | Refusal:
        """Return the preferred API version of a group, which any user may ask for."""
        found = await self.get(f"/apis/{group}")
        return found if isinstance(found, Refusal) else str(found["preferredVersion"]["groupVersion"])

    async def create(self, item: Object, *, dry_run: bool = False) -> Answer:
        collection = path(item["apiVersion"], item["kind"], item.get("metadata", {}).get("namespace"))
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return await self.ask("POST", collection, item, query)

    async def ask(
        self, method: str, path: str, body: Object | None = None, query: Object | None = None, accept: str = "*/*"
    ) -> Answer:
        content = await self.raw(method, path, body, query, accept)
        return content if isinstance(content, Refusal) else dict(json.loads(content))

    async def raw(
        self, method: str, path: str, body: Object | None = None, query: Object | None = None, accept: str = "*/*"
    ) -> bytes | Refusal:
        try:
            return await self._kube.request(method, path, body, query, accept=accept)
        except ApiError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:  # no check could be made
                raise
            return Refusal(error.status, error.message)
