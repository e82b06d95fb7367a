"""A store in Amazon S3, Google Cloud Storage or Azure Blob Storage, for an output, a copy, a dataset or a model."""

import contextlib
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import clouds, credentials

_PART_BYTES = 2**23
_PARTS_AT_ONCE = 8

Answer = TypeVar("Answer")


class BucketStore:
    writable_root: Path | None = None

    def __init__(self, place: Place, scratch: Path) -> None:
        self._place, self._prefix = place, place.path.strip("/")
        self._scratch, self.staging = scratch, scratch / "staging"
        if self._prefix and {"", ".", ".."}.intersection(self._prefix.split("/")):
            raise self._invalid("a path in a bucket cannot have a part that is empty, '.' or '..'")
        try:
            self._client = clouds.connect(place)
        except (BaseError, ValueError) as error:
            raise credentials.refusal(place, _summary(error)) from None

    def read(self, key: str) -> bytes | None:
        return self._unless_absent(key, lambda path: bytes(self._client.get(path).bytes()))

    def write(self, key: str, content: bytes) -> None:
        self._put(key, content)

    def create(self, key: str, content: bytes) -> bool:
        with self._translating_errors("write"), contextlib.suppress(AlreadyExistsError):
            self._client.put(self._path(key), content, mode="create")
            return True
        return False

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
            found = self._client.head(self._path(key))

        def part(start: int) -> Any:
            span = start, min(start + _PART_BYTES, found["size"])
            with self._translating_errors("read"):
                return self._client.get(found["path"], options={"range": span, "if_match": found["e_tag"]}).bytes()

        starts = range(0, found["size"], _PART_BYTES)
        with path.open("wb") as file, ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
            for first in range(0, len(starts), _PARTS_AT_ONCE):
                file.writelines(pool.map(part, starts[first : first + _PARTS_AT_ONCE]))
        return path

    def size_of(self, key: str) -> int | None:
        """Return an object's size, or None if there is none. Some servers show a folder as an empty object."""
        found = self._unless_absent(key, self._client.head) if self._path(key) else None
        return (found["size"] or None) if found else None

    def sizes(self, key: str = "") -> dict[str, int]:
        """Return the sizes of the objects below `key`, by the rest of their keys."""
        return {name: found["size"] for name, found in self._objects(key).items()}

    def versions(self, key: str = "") -> dict[str, str]:
        """Return a text for each object below `key` that changes whenever its content does."""
        return {name: found["e_tag"] or str(found["last_modified"]) for name, found in self._objects(key).items()}

    def _objects(self, key: str) -> dict[str, Any]:
        prefix = f"{self._path(key)}/".lstrip("/")
        with self._translating_errors("list"):
            listed = [each for each in self._client.list(prefix or None).collect() if each["path"].startswith(prefix)]
        parents = {posixpath.dirname(each["path"]) for each in listed}
        named = ((each["path"].removeprefix(prefix), each) for each in listed)
        return {name: each for name, each in named if each["size"] or self._is_file(each["path"], parents)}

    def _is_file(self, path: str, parents: set[str]) -> bool:
        """Tell an empty file from the marker that consoles and mounts make for a folder. obstore drops its slash."""
        with self._translating_errors("read"):
            try:
                return path not in parents and bool(self._client.head(path))
            except (BaseError, FileNotFoundError) as error:
                if _status(error) not in (403, 404):
                    raise
        return False

    def _unless_absent(self, key: str, ask: Callable[[str], Answer]) -> Answer | None:
        """Return None if there is no such object.

        Under a policy for one prefix, S3 answers 403 for an absent key too. A listing tells the two apart, since a
        checkpoint that may not be read must not pass for one that was never made.
        """
        path = self._path(key)
        with self._translating_errors("read"):
            try:
                return ask(path)
            except FileNotFoundError:
                return None
            except BaseError as error:
                if _status(error) != 403 or not self._is_unlisted(path):
                    raise
        return None

    def _is_unlisted(self, path: str) -> bool:
        with contextlib.suppress(BaseError):
            if path == self._prefix and next(iter(self._client.list(path, chunk_size=1)), None):
                return True  # the place is a folder, and the policy may hide the one above it
        beside = self._client.list_with_delimiter(posixpath.dirname(path) or None)["objects"]
        return all(each["path"] != path for each in beside)

    def _put(self, key: str, content: bytes | Path) -> None:
        with self._translating_errors("write"):
            self._client.put(self._path(key), content, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)

    def _delete(self, key: str) -> None:
        # For an absent key Amazon answers 204, and the others 404.
        with self._translating_errors("delete"), contextlib.suppress(FileNotFoundError):
            self._client.delete(self._path(key))

    def _path(self, key: str) -> str:
        return f"{self._prefix}/{key}".strip("/")

    def _invalid(self, problem: str) -> Diagnosed:
        return Diagnosed(Reason.INVALID_SPEC, f"spec.{self._place.field}.uri: {problem}")

    @contextlib.contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except InvalidPathError as error:
            raise self._invalid(f"{self._place} holds a key that is no file's name: {_summary(error)}") from None
        except (BaseError, FileNotFoundError) as error:
            words, status = _summary(error), _status(error)
            if re.search("NoSuchBucket|ContainerNotFound", words):
                raise self._invalid(f"there is no bucket {self._place.name}") from None
            has_no_token = "token request" in words and status is not None and status < 429
            if status in (401, 403) or has_no_token:
                raise credentials.refusal(self._place, f"may not {action}: {words}") from None
            raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"{self._place}: cannot {action}: {words}") from None


def _status(error: Exception) -> int | None:
    """Return the HTTP status. It is read from the message, as a failed listing has no class of its own."""
    found = re.search(r"status code: (\d{3})|\(code: (\d{3})\)", str(error))
    return int(found[1] or found[2]) if found else 404 if isinstance(error, FileNotFoundError) else None


def _summary(error: Exception) -> str:
    """Return obstore's message with only the code of a server's XML, and only the network's error of its dump."""
    words, _, dump = str(error).partition("\n\nDebug source")
    details = re.findall(r"<Code>(.*?)</Code>", words) or re.findall(r'(?:message|error): "(.*)"', dump)[-1:]
    if refused := re.search(r"InvalidCertificate\((?:\s*\w+\()*\s*(\w+)", dump):
        advice = "it must be issued for this host by a trusted authority, and cannot be that authority's own"
        details = [f"(the server's certificate is refused as {refused[1]}: {advice})"]
    return " ".join([*re.split(r"\ufeff?<\??[a-zA-Z]", words)[0].split(), *details])
