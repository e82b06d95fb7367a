"""A store in a folder, for an output on a volume. The volume need not rename, overwrite, seek or change a mode."""

import io
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from qlorajob_trainer.storage.probe import VolumeAbilities

STAGING_FOLDER = ".staging"
_BLOCK_BYTES = 2**22


class FolderStore:
    def __init__(self, root: Path, scratch: Path, abilities: VolumeAbilities) -> None:
        self._root, self._renames = root, abilities.renames
        # Its name is new, as an earlier attempt may still be writing.
        self._incoming = root / STAGING_FOLDER / uuid.uuid4().hex
        # Libraries rename what they write and change its mode, so on a lesser volume they write to the pod's disk.
        self.writable_root = root if abilities.renames and abilities.changes_modes else None
        self.staging = self._incoming if self.writable_root else scratch / "staging"

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, key: str, content: bytes) -> None:
        path = self._root / key
        if not self._renames:
            path.unlink(missing_ok=True)
            _create(path, io.BytesIO(content))
            return
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
        try:
            _create(partial, io.BytesIO(content))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def create(self, key: str, content: bytes) -> bool:
        try:
            _create(self._root / key, io.BytesIO(content))
        except FileExistsError:
            return False
        return True

    def children(self, key: str) -> list[str]:
        folder = self._root / key
        return [path.name for path in folder.iterdir()] if folder.is_dir() else []

    def remove(self, key: str) -> None:
        path = self._root / key
        # Mountpoint refuses to remove a folder, which goes with its last file.
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

    def put_folder(self, staged: Path, key: str, last: str, check: Callable[[], None] = lambda: None) -> None:
        names = sorted((path.name for path in staged.iterdir()), key=lambda name: (name == last, name))
        ready = self._bring_in(staged, names) if self._renames else staged
        final = self._root / key
        check()
        self.remove(f"{key}/{last}")
        self.remove(key)
        final.mkdir(parents=True, exist_ok=True)
        for name in names:
            if self._renames:
                (ready / name).replace(final / name)
            else:
                check()
                _copy(ready / name, final / name)
        for folder in (staged, ready):
            shutil.rmtree(folder, ignore_errors=True)

    def get_folder(self, key: str) -> Path:
        return self._root / key

    def discard_staged(self) -> None:
        for folder in (self.staging, self._incoming):
            shutil.rmtree(folder, ignore_errors=True)

    def _bring_in(self, staged: Path, names: list[str]) -> Path:
        """Return a folder on the volume that holds the files durably, so that quick renames commit them."""
        ready = self._incoming / staged.name
        for path in (ready / name for name in names):
            if ready != staged:
                _copy(staged / path.name, path)
                continue
            with path.open("rb") as file:
                os.fsync(file.fileno())
        for path in ready.iterdir() if self.writable_root else ():
            path.chmod(path.stat().st_mode | 0o044)  # safetensors writes for its owner alone; a server is another user
        return ready


def _copy(source: Path, path: Path) -> None:
    with source.open("rb") as file:
        _create(path, file)


def _create(path: Path, content: BinaryIO) -> None:
    """Write a new file from start to end, which every volume can do. Mounts of buckets upload it at the fsync."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        shutil.copyfileobj(content, file, _BLOCK_BYTES)
        file.flush()
        os.fsync(file.fileno())
