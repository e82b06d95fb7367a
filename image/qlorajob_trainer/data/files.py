"""Reads the rows of one file, whatever its format."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TextIO

from qlorajob_trainer.data import columnar, compression, decoding, described_tables, json_rows, tables, workbooks
from qlorajob_trainer.data.options import ReadOptions
from qlorajob_trainer.data.rows import MAX_ROW_CHARACTERS, TOO_LONG, ColumnCheck, Row, invalid, listed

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


def read(path: Path, name: str, options: ReadOptions, has_columns: ColumnCheck, warnings: list[str]) -> Iterator[Row]:
    """Yield a file's rows, with only those columns that the options keep."""
    for row in _rows(path, name, options, has_columns, warnings):
        if options.columns and not row.is_blank:
            if row.values.keys().isdisjoint(options.columns):
                raise row.error(f"it has none of the columns that the dataset's card names ({listed(options.columns)})")
            for column in row.values.keys() - options.columns:
                del row.values[column]
        yield row


def _rows(path: Path, name: str, options: ReadOptions, has_columns: ColumnCheck, warnings: list[str]) -> Iterator[Row]:
    """Yield a file's rows. Its content overrules its name, because an export named .txt is often JSON or a table."""
    with compression.opened(path, name) as file:
        start = file.peek(8)
        kind = next((kind for kind, first in _FIRST_BYTES.items() if start.startswith(first)), None)
        if kind is None:
            if kind_of(name) in _FIRST_BYTES and not start[:8].isascii():
                raise invalid(f"{name} is not a whole {kind_of(name)} file, or is protected by a password")
            with decoding.open_text(file, name, options.encoding, warnings) as text:
                print(f"qlorajob: reading {name} as {text.encoding}")
                yield from _text_rows(text, name, options, has_columns)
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


def _text_rows(text: TextIO, name: str, options: ReadOptions, has_columns: ColumnCheck) -> Iterator[Row]:
    kind, start = kind_of(name), text.read(2**16)
    text.seek(0)
    if start.startswith("version https://git-lfs"):
        raise invalid(f"{name} is a Git LFS pointer: fetch the file itself")
    if kind != "text" and re.match(r"\s*<(!doctype )?html", start, re.IGNORECASE):
        raise invalid(f"{name} is a web page: link to the raw file")
    if kind == "text" and options.sample_by:
        return _plain_rows(text, name, options)
    if kind == "table" and options.describes_tables:
        is_tsv = _uncompressed(name).suffix.lower() == ".tsv"
        return described_tables.read(_lines(text, name), name, options, "\t" if is_tsv else ",")
    if kind == "json" or re.match(r'[\s\ufeff]*(\[\s*)?\{\s*"', start):
        return (
            json_rows.in_field(text, name, options.field) if options.field else json_rows.read(text, name, has_columns)
        )
    if kind == "table" or tables.starts_with_header(start, has_columns):
        return tables.read(_lines(text, name), name, has_columns)
    if kind == "text":
        return _plain_rows(text, name, options)
    raise invalid(f"{name} is not JSON, JSON Lines, CSV, TSV, Parquet, Arrow or Excel; plain text must be named .txt")


def _plain_rows(text: TextIO, name: str, options: ReadOptions) -> Iterator[Row]:
    """Yield each line as a row, unless the options ask for each paragraph or for the whole."""
    column, held, first = (options.columns or ["text"])[0], "", 1
    for number, line in enumerate(_lines(text, name), 1):
        if options.sample_by in (None, "line"):
            yield Row({column: line if options.keep_linebreaks else line.rstrip("\n")}, f"{name} line {number}")
            continue
        held += line
        if len(held) > MAX_ROW_CHARACTERS:
            raise invalid(f"{name} line {first}: {TOO_LONG}")
        if options.sample_by == "paragraph" and held.endswith("\n\n"):
            yield Row({column: held[:-2]}, f"{name} line {first}")
            held, first = "", number + 1
    if held:
        yield Row({column: held}, f"{name} line {first}")


def _lines(text: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise invalid(f"{name} line {number}: {TOO_LONG}")
        yield line.lstrip("\ufeff").rstrip("\x1a")  # joined files keep their BOMs and end-of-file marks
