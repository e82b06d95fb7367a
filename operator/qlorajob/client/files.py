"""Reads manifests and configs as text."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from qlorajob.api import encoding
from qlorajob.api.manifest import MAX_MANIFEST_BYTES
from qlorajob.client.errors import ClientError


def read_text(path: Path) -> str:
    """Return a file's text, with a warning if its encoding had to be guessed."""
    try:
        with path.open("rb") as file:
            return text_of(file, str(path), warnings.warn)
    except OSError as error:
        raise ClientError(f"cannot read {path}: {error.strerror or error}") from error


def text_of(file: BinaryIO, name: str, warn: Callable[[str], None]) -> str:
    """Return the text of an open file, which messages call `name`."""
    content = file.read(MAX_MANIFEST_BYTES + 1)
    if len(content) > MAX_MANIFEST_BYTES:
        raise ClientError(f"{name} is larger than the limit of {MAX_MANIFEST_BYTES // 2**20} MiB")
    try:
        decoded = encoding.decode(content)
    except ValueError as error:
        raise ClientError(f"{name} {error}") from error
    if not decoded.encoding.startswith(("ascii", "utf")):
        warn(f"reading {name} as {decoded.encoding}; if that is wrong, save it as UTF-8")
    return decoded.text
