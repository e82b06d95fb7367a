"""Runs in a pod. Tries the file operations of a job on a claim, and reports them as the termination message.

Its argument is JSON with the claim's folder, the paths to read and to write there, and the file for the report.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import shutil
import signal
import sys
import uuid
from collections.abc import Callable
from pathlib import Path


def error_of(operation: Callable[[], object]) -> str | None:
    try:
        operation()
    except OSError as error:
        return error.strerror or str(error)
    return None


def read(path: Path) -> None:
    """Read the start of a file, or of the first files in a folder."""
    files = (each for each in path.iterdir() if not each.name.startswith(".") and each.is_file())
    for file in itertools.islice(files, 20) if path.is_dir() else [path]:
        with file.open("rb") as stream:
            stream.read(1)


def write(path: Path, content: bytes, mode: str = "wb") -> None:
    with path.open(mode) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    if path.read_bytes() != content:
        raise OSError("the file reads back differently")


def operations_in(target: Path) -> dict[str, str | None]:
    """Try each operation in a new folder, within the innermost part of `target` that exists."""
    parent = next(each for each in (target, *target.parents) if os.path.lexists(each))
    folder = parent / f".qlorajob-doctor-{uuid.uuid4().hex[:8]}"
    file = folder / "file"

    def create() -> None:
        folder.mkdir()
        write(file, b"first")
        if file not in folder.iterdir():
            raise OSError("the file is not listed")

    def create_exclusively() -> None:
        write(folder / "lock", b"first", "xb")
        if error_of(lambda: write(folder / "lock", b"second", "xb")) is None:
            raise OSError("a file that exists is created again")

    try:
        if error := error_of(create):
            return {"create": error}
        return {
            "create": None,
            "overwrite": error_of(lambda: write(file, b"second")),
            "create exclusively": error_of(create_exclusively),
            "chmod": error_of(lambda: file.chmod(0o644)),
            "rename": error_of(lambda: file.replace(folder / "lock")),
            "delete": error_of(lambda: delete(folder)),
        }
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def delete(folder: Path) -> None:
    # Mountpoint for S3 refuses to remove a folder, so only the files count.
    for file in list(folder.iterdir()):
        file.unlink()


def main(request: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the folder is still removed
    asked = json.loads(request)
    root = Path(asked["root"])
    space = shutil.disk_usage(root)
    report = {
        "user": os.getuid(),
        "read": [error_of(functools.partial(read, root / path)) for path in asked["read"]],
        "write": [operations_in(root / path) for path in asked["write"]],
        "freeBytes": space.free if space.total else None,  # a bucket may give no size
    }
    Path(asked["report"]).write_text(json.dumps(report, separators=(",", ":")))


if __name__ == "__main__":
    main(sys.argv[1])
