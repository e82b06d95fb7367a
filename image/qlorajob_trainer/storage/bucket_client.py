"""The interface of a client for one bucket."""

from pathlib import Path
from typing import NamedTuple, Protocol

PART_BYTES = 2**23
PARTS_AT_ONCE = 8


class StoredObject(NamedTuple):
    size: int
    version: str
    """It changes whenever the content does."""


class RequestFailed(Exception):
    """A request has failed. `status` is the HTTP status, if there was an answer, and 404 means an absent key."""

    def __init__(self, status: int | None, words: str) -> None:
        super().__init__(words)
        self.status = status


class BucketClient(Protocol):
    """Objects by their whole keys. Every method raises `RequestFailed`."""

    def get(self, key: str) -> bytes: ...

    def get_part(self, key: str, start: int, end: int, version: str) -> bytes: ...

    def head(self, key: str) -> StoredObject: ...

    def put(self, key: str, content: bytes | Path) -> None: ...

    def create(self, key: str, content: bytes) -> bool:
        """Write an object unless the key exists. Of two callers, one gets False."""

    def delete(self, key: str) -> None: ...

    def below(self, prefix: str) -> dict[str, StoredObject]:
        """Return the objects whose keys begin with a folder's prefix, without the markers that stand for folders."""
