"""Reads the files that are named on the command line."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from qlorajob.cli.errors import UsageError
from qlorajob.client import files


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
        return files.text_of(file, name, lambda words: print(f"qlorajob: {words}", file=sys.stderr))
