"""Reads the files that are named on the command line."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from qlorajob.api import encoding
from qlorajob.api.manifest import MAX_MANIFEST_BYTES
from qlorajob.cli.errors import UsageError


@contextlib.contextmanager
def opened(name: str) -> Iterator[io.BufferedReader]:
    """Open a file for reading bytes. The name `-` stands for standard input."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            yield cast(io.BufferedReader, file)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror or error}") from error


def read_text(name: str) -> str:
    """Return the text of a manifest or a config, and tell the user if its encoding had to be guessed."""
    with opened(name) as file:
        content = file.read(MAX_MANIFEST_BYTES + 1)
    if len(content) > MAX_MANIFEST_BYTES:
        raise UsageError(f"{name} is larger than the limit of {MAX_MANIFEST_BYTES // 2**20} MiB")
    try:
        decoded = encoding.decode(content)
    except ValueError as error:
        raise UsageError(f"{name} {error}") from error
    if not decoded.encoding.startswith(("ascii", "utf")):
        print(f"qlorajob: reading {name} as {decoded.encoding}; if that is wrong, save it as UTF-8", file=sys.stderr)
    return decoded.text
