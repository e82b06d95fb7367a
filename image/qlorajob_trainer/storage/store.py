"""The interface of a place that holds an output."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol


class Store(Protocol):
    """Files by key. A key is a path below the output."""

    staging: Path
    """Where folders are made before they are put."""
    writable_root: Path | None
    """The store's own folder, if any library can write there as on a local disk."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, content: bytes) -> None:
        """Write a file, which a reader sees whole or not at all. On a volume that cannot rename it may be empty."""

    def create(self, key: str, content: bytes) -> bool:
        """Write a file unless the key exists. Of two callers, one gets False."""

    def children(self, key: str) -> list[str]: ...

    def remove(self, key: str) -> None:
        """Remove a key and all that is below it."""

    def put_folder(self, staged: Path, key: str, last: str, check: Callable[[], None] = ...) -> None:
        """Move `staged` into the store. Once the file `last` shows, all the others are whole.

        `check` raises if the caller may no longer write. It is called last after the other files have been sent.
        """

    def get_folder(self, key: str) -> Path:
        """Return a local folder with the key's files, which must not be changed."""

    def discard_staged(self) -> None:
        """Remove the folders that were made and never put."""
