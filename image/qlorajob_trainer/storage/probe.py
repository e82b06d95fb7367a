"""Tries an output's operations before anything is loaded, so that one which cannot work costs no GPU time."""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed

_CONTENT = b"qlorajob"
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS)
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP)
_OWNER_FIX = (
    "mount it writable for the pod's user: set spec.pod.securityContext.fsGroup, or the volume's mount options uid "
    "and gid (and allow-other for Mountpoint)"
)
_DELETE_FIX = "old checkpoints must be deleted, so give the mount that right (for Mountpoint, the option allow-delete)"


@dataclass(frozen=True)
class VolumeAbilities:
    """The operations that an output uses where its volume has them."""

    renames: bool
    """Whether a file can be renamed over another."""
    changes_modes: bool


def try_volume(root: Path) -> VolumeAbilities:
    """Fail unless the volume can create, list, read and delete files. Return what else it can do."""
    folder = root / new_name()
    first, second = folder / "first", folder / "second"
    try:
        with _needing(root, "create a folder", _OWNER_FIX):
            folder.mkdir(parents=True)
    except (FileExistsError, NotADirectoryError):
        raise Diagnosed(Reason.OUTPUT_CONFLICT, f"{root} is a file, or is below one") from None
    try:
        with _needing(root, "write a file", _OWNER_FIX):
            for path in (first, second):
                _write(path)
        with _needing(root, "list and read what was written", "give the mount's identity the rights to list and read"):
            if first not in folder.iterdir() or first.read_bytes() != _CONTENT:
                raise OSError(errno.ENOTSUP, "it shows something else")
        changes_modes = renames = False
        with contextlib.suppress(OSError):
            first.chmod(0o644)
            changes_modes = True
        with contextlib.suppress(OSError):
            first.replace(second)
            renames = True
        if not renames:
            with contextlib.suppress(FileExistsError):  # on Mountpoint a folder goes with its last file
                _write(root / ".keep")
        with _needing(root, "delete a file", _DELETE_FIX):
            second.unlink()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return VolumeAbilities(renames, changes_modes)


def _write(path: Path) -> None:
    with path.open("xb", buffering=0) as file:
        file.write(_CONTENT)
        os.fsync(file.fileno())


def new_name() -> str:
    return f".probe-{uuid.uuid4().hex}"


@contextlib.contextmanager
def _needing(root: Path, operation: str, fix: str) -> Iterator[None]:
    """Name a refused operation. Other errors, such as a full disk or a lost server, have diagnoses of their own."""
    try:
        yield
    except OSError as error:
        if error.errno not in (*_DENIED, *_UNSUPPORTED):
            raise
        message = f"the output {root} cannot {operation} ({error.strerror}): {fix}, or use a bucket's URI"
        raise Diagnosed(Reason.PERMISSION_DENIED, message) from None
