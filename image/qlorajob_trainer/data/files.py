"""Reads the rows of one file, whatever its format."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TextIO

from qlorajob_trainer.data import columnar, compression, decoding, json_rows, tables, workbooks
from qlorajob_trainer.data.rows import MAX_ROW_CHARACTERS, TOO_LONG, ColumnCheck, Row, invalid

_KINDS = {
    "json": "json jsonl ndjson",
    "table": "csv tsv",
    "text": "txt text",
    "Parquet": "parquet",
    "Arrow": "arrow feather",
    "Excel": "xlsx xlsm",
}
_FIRST_BYTES = {"Parquet": (b"PAR1",), "Arrow": (b"ARROW1", b"\xff\xff\xff\xff"), "Excel": (b"PK\3\4",)}


def kind_of(name: str) -> str | None:
    """Return the kind of file that a name's extension stands for."""
    extension = _uncompressed(name).suffix[1:].lower()
    return next((kind for kind, extensions in _KINDS.items() if extension in extensions.split()), None)


def stem(name: str) -> str:
    """Return a path without the extensions of its format and its compression."""
    path = _uncompressed(name)
    return str(path).removesuffix(path.suffix)


def read(path: Path, name: str, encoding: str | None, has_columns: ColumnCheck, warnings: list[str]) -> Iterator[Row]:
    """Yield a file's rows. Its content overrules its name, because an export named .txt is often JSON or a table."""
    with compression.opened(path, name) as file:
        start = file.peek(8)
        kind = next((kind for kind, first in _FIRST_BYTES.items() if start.startswith(first)), None)
        if kind is None:
            if kind_of(name) in _FIRST_BYTES and not start[:8].isascii():
                raise invalid(f"{name} is not a whole {kind_of(name)} file, or is protected by a password")
            with decoding.open_text(file, name, encoding, warnings) as text:
                print(f"qlorajob: reading {name} as {text.encoding}")
                yield from _text_rows(text, name, has_columns)
            return
        print(f"qlorajob: reading {name} as {kind}")
        with tempfile.TemporaryFile() as unzipped:
            if not isinstance(file, io.BufferedReader):  # these are read out of order, which is slow through a codec
                shutil.copyfileobj(file, unzipped)
                unzipped.seek(0)
                file = unzipped
            if kind == "Excel":
                yield from workbooks.read(file, name, has_columns, warnings)
            else:
                yield from columnar.read(file, name, kind)


def _uncompressed(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    return path.with_suffix("") if path.suffix.lower() in compression.EXTENSIONS else path


def _text_rows(text: TextIO, name: str, has_columns: ColumnCheck) -> Iterator[Row]:
    kind, start = kind_of(name), text.read(2**16)
    text.seek(0)
    if start.startswith("version https://git-lfs"):
        raise invalid(f"{name} is a Git LFS pointer: fetch the file itself")
    if kind != "text" and re.match(r"\s*<(!doctype )?html", start, re.IGNORECASE):
        raise invalid(f"{name} is a web page: link to the raw file")
    if kind == "json" or re.match(r'[\s\ufeff]*(\[\s*)?\{\s*"', start):
        return json_rows.read(text, name, has_columns)
    if kind == "table" or tables.starts_with_header(start, has_columns):
        return tables.read(_lines(text, name), name, has_columns)
    if kind == "text":
        return (Row({"text": line.rstrip("\n")}, f"{name} line {n}") for n, line in enumerate(_lines(text, name), 1))
    raise invalid(f"{name} is not JSON, JSON Lines, CSV, TSV, Parquet, Arrow or Excel; plain text must be named .txt")


def _lines(text: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise invalid(f"{name} line {number}: {TOO_LONG}")
        yield line.lstrip("\ufeff").rstrip("\x1a")  # joined files keep their BOMs and end-of-file marks
