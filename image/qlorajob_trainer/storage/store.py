"""The interface of a place that holds an output."""

from pathlib import Path
from typing import Protocol


class Store(Protocol):
    """Files by key. A key is a path below the output."""

    staging: Path
    """Where folders are made before they are put."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, content: bytes) -> None:
        """Write a file atomically: a reader sees all of it or none."""

    def create(self, key: str, content: bytes) -> bool:
        """Write a file unless the key exists. Of two callers, one gets False."""

    def children(self, key: str) -> list[str]: ...

    def remove(self, key: str) -> None:
        """Remove a key and all that is below it."""

    def put_folder(self, staged: Path, key: str, last: str) -> None:
        """Move `staged` into the store. Once the file `last` shows, all the others are whole."""

    def get_folder(self, key: str) -> Path:
        """Return a local folder with the key's files, which must not be changed."""
