"""A store in Amazon S3, Google Cloud Storage or Azure Blob Storage, for an output, a copy, a dataset or a model."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import credentials
from qlorajob_trainer.storage.bucket_client import PART_BYTES, PARTS_AT_ONCE, BucketClient, RequestFailed, StoredObject


class BucketStore:
    writable_root: Path | None = None

    def __init__(self, place: Place, scratch: Path) -> None:
        self._place, self._prefix = place, place.path.strip("/")
        self._scratch, self.staging = scratch, scratch / "staging"
        with self._translating_errors("connect"):
            self._client = _client_for(place)

    def read(self, key: str) -> bytes | None:
        with self._translating_errors("read", may_be_absent=True):
            return self._client.get(self._path(key))
        return None

    def write(self, key: str, content: bytes) -> None:
        self._put(key, content)

    def create(self, key: str, content: bytes) -> bool:
        with self._translating_errors("write"):
            return self._client.create(self._path(key), content)

    def children(self, key: str) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.sizes(key)})

    def remove(self, key: str) -> None:
        for name in [*(f"{key}/{name}" for name in self.sizes(key)), key]:
            self._delete(name)

    def put_folder(self, staged: Path, key: str, last: str, check: Callable[[], None] = lambda: None) -> None:
        self.copy_folder(staged, key, last, check)
        shutil.rmtree(staged)

    def copy_folder(self, folder: Path, key: str, last: str, check: Callable[[], None] = lambda: None) -> None:
        """Do what `put_folder` does, and keep the folder."""
        check()
        self._delete(f"{key}/{last}")
        for path in sorted(folder.iterdir(), key=lambda path: (path.name == last, path.name)):
            check()
            self._put(f"{key}/{path.name}", path)

    def get_folder(self, key: str) -> Path:
        folder = self._scratch / "fetched" / key
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name in self.sizes(key):
            if "/" not in name:
                self.download(f"{key}/{name}", folder / name)
        return folder

    def discard_staged(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def download(self, key: str, path: Path) -> Path:
        """Download an object in parts, several at once. They are written in order, as some volumes cannot seek."""
        with self._translating_errors("read"):
            size, version = self._client.head(self._path(key))

        def part(start: int) -> bytes:
            with self._translating_errors("read"):
                return self._client.get_part(self._path(key), start, min(start + PART_BYTES, size), version)

        starts = range(0, size, PART_BYTES)
        with path.open("wb") as file, ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            for first in range(0, len(starts), PARTS_AT_ONCE):
                file.writelines(pool.map(part, starts[first : first + PARTS_AT_ONCE]))
        return path

    def size_of(self, key: str) -> int | None:
        """Return an object's size, or None if there is none. Some servers show a folder as an empty object."""
        with self._translating_errors("read", may_be_absent=True):
            return (self._client.head(self._path(key)).size or None) if self._path(key) else None
        return None

    def sizes(self, key: str = "") -> dict[str, int]:
        """Return the sizes of the objects below `key`, by the rest of their keys."""
        return {name: found.size for name, found in self._objects(key).items()}

    def versions(self, key: str = "") -> dict[str, str]:
        """Return a text for each object below `key` that changes whenever its content does."""
        return {name: found.version for name, found in self._objects(key).items()}

    def _objects(self, key: str) -> dict[str, StoredObject]:
        prefix = f"{self._path(key)}/".lstrip("/")
        with self._translating_errors("list"):
            return {name.removeprefix(prefix): found for name, found in self._client.below(prefix).items()}

    def _put(self, key: str, content: bytes | Path) -> None:
        with self._translating_errors("write"):
            self._client.put(self._path(key), content)

    def _delete(self, key: str) -> None:
        with self._translating_errors("delete", may_be_absent=True):  # Amazon answers 204 then, and the others 404
            self._client.delete(self._path(key))

    def _path(self, key: str) -> str:
        return f"{self._prefix}/{key}".strip("/")

    @contextlib.contextmanager
    def _translating_errors(self, action: str, *, may_be_absent: bool = False) -> Iterator[None]:
        place = self._place
        try:
            yield
        except RequestFailed as error:
            if re.search("NoSuchBucket|ContainerNotFound", str(error)):
                raise Diagnosed(
                    Reason.INVALID_SPEC, f"spec.{place.field}.uri: there is no bucket {place.name}"
                ) from None
            if error.status in (401, 403):
                raise credentials.refusal(place, f"may not {action}: {error}") from None
            if not (error.status == 404 and may_be_absent):
                raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"{place}: cannot {action}: {error}") from None


def _client_for(place: Place) -> BucketClient:
    """Import only the library that the place needs."""
    if place.scheme == "s3":
        from qlorajob_trainer.storage.amazon import AmazonClient

        return AmazonClient(place)
    from qlorajob_trainer.storage.clouds import CloudClient

    return CloudClient(place)
