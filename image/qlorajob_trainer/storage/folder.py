"""A store in a folder, for an output on a volume."""

import os
import shutil
import uuid
from pathlib import Path

STAGING_FOLDER = ".staging"


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        # It is on the same disk, so a rename commits it. Its name is new, as an earlier attempt may still be writing.
        self.staging = root / STAGING_FOLDER / uuid.uuid4().hex

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, key: str, content: bytes) -> None:
        path = self._root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(content)
            _sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def create(self, key: str, content: bytes) -> bool:
        path = self._root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.touch(exist_ok=False)  # a hard link would also be atomic, but SMB and FUSE volumes have none
        except FileExistsError:
            return False
        self.write(key, content)
        return True

    def children(self, key: str) -> list[str]:
        folder = self._root / key
        return [path.name for path in folder.iterdir()] if folder.is_dir() else []

    def remove(self, key: str) -> None:
        path = self._root / key
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

    def put_folder(self, staged: Path, key: str, last: str) -> None:
        for path in staged.iterdir():
            path.chmod(path.stat().st_mode | 0o044)  # safetensors writes for its owner alone; a server is another user
            _sync(path)
        final = self._root / key
        final.parent.mkdir(exist_ok=True)
        self.remove(key)
        staged.rename(final)

    def get_folder(self, key: str) -> Path:
        return self._root / key


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
