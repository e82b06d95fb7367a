"""Reads and writes a repository's blobs and manifests, by the OCI distribution specification.

The `oras` package is not used, as it reads a blob into memory unless it sends chunks, which some registries refuse.
"""

import contextlib
from collections.abc import Iterator

import tenacity

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.oci.layers import Blob
from qlorajob_trainer.storage.oci.session import RegistrySession

INDEX, MANIFEST = "application/vnd.oci.image.index.v1+json", "application/vnd.oci.image.manifest.v1+json"
_DOCKER = "application/vnd.docker.distribution.manifest"
_ANY_MANIFEST = {"Accept": f"{INDEX}, {MANIFEST}, {_DOCKER}.list.v2+json, {_DOCKER}.v2+json"}

_retrying = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: getattr(error, "reason", None) == Reason.STORAGE_UNREACHABLE),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(),
    reraise=True,
)


class ImageRepository(RegistrySession):
    """A repository in a registry. Each operation is tried again after a fault that may pass."""

    @_retrying
    def try_upload(self) -> None:
        """Begin an upload and cancel it, which needs the right to push and stores nothing."""
        location = self._begin_upload()
        with contextlib.suppress(Diagnosed):  # not every registry can cancel, and each drops an idle upload
            self.request("DELETE", location)

    @_retrying
    def put_blob(self, blob: Blob) -> bool:
        """Send a blob unless the repository has it, and say whether it was sent. The registry checks its digest."""
        if self.request("HEAD", f"blobs/{blob.digest}", may_be_absent=True).is_success:
            return False
        # One request carries it all, since registries disagree on the sizes of chunks, and some take none.
        location = self._begin_upload()
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(blob.size)}
        url = f"{location}{'&' if '?' in location else '?'}digest={blob.digest}"
        self.request("PUT", url, headers=headers, content=blob)
        return True

    def read_blob(self, digest: str) -> Iterator[bytes]:
        with self.stream("GET", f"blobs/{digest}") as response:
            yield from response.iter_bytes()

    @_retrying
    def get_blob(self, digest: str) -> bytes:
        return self._verified(b"".join(self.read_blob(digest)), digest)

    @_retrying
    def get_manifest(self, reference: str) -> bytes:
        return self._verified(self.request("GET", f"manifests/{reference}", headers=_ANY_MANIFEST).content, reference)

    def put_manifest(self, reference: str, media_type: str, content: bytes) -> None:
        """Write a manifest unless it is there. A registry with immutable tags may refuse even the same one again."""
        if self.digest_of(reference) != Blob.holding(content).digest:
            self._put_manifest(reference, media_type, content)

    @_retrying
    def digest_of(self, reference: str) -> str | None:
        """Return the digest that a tag names, or None if there is no such tag or the registry does not say."""
        found = self.request("HEAD", f"manifests/{reference}", headers=_ANY_MANIFEST, may_be_absent=True)
        return found.headers.get("Docker-Content-Digest") if found.is_success else None

    @_retrying
    def _put_manifest(self, reference: str, media_type: str, content: bytes) -> None:
        self.request("PUT", f"manifests/{reference}", headers={"Content-Type": media_type}, content=content)

    def _begin_upload(self) -> str:
        response = self.request("POST", "blobs/uploads/")
        if response.status_code != 202 or "Location" not in response.headers:
            raise self.invalid(f"{self.place.name} does not answer as a registry; name the host of the registry's API")
        self.require_tls(location := response.url.join(response.headers["Location"]))
        return str(location)

    def _verified(self, content: bytes, reference: str) -> bytes:
        if reference.startswith("sha256:") and Blob.holding(content).digest != reference:
            raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"{self.place}: what it sent for {reference} is damaged")
        return content
