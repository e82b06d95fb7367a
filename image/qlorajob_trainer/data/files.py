"""Reads the rows of one file, whatever its format."""

import gzip
import itertools
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from qlorajob_trainer.data import decoding, json_rows, tables
from qlorajob_trainer.data.rows import MAX_ROW_CHARACTERS, TOO_LONG, ColumnCheck, Row, invalid

MAX_BYTES = 2**35
_KINDS = {"json": "json jsonl ndjson", "table": "csv tsv", "text": "txt text", "parquet": "parquet"}


def kind_of(name: str) -> str | None:
    """Return the kind of file that a name's extension stands for."""
    extension = Path(name.lower().removesuffix(".gz")).suffix[1:]
    return next((kind for kind, extensions in _KINDS.items() if extension in extensions.split()), None)


def read(path: Path, name: str, encoding: str | None, has_columns: ColumnCheck, warnings: list[str]) -> Iterator[Row]:
    """Yield a file's rows. Its content overrules its name, because an export named .txt is often JSON or a table."""
    with path.open("rb") as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f\x8b") else raw
        try:
            if file is not raw and file.seek(MAX_BYTES + 1) > MAX_BYTES:
                raise invalid(f"{name} unzips to more than the limit of {MAX_BYTES // 2**30} GiB")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise invalid(f"{name} is a damaged gzip file ({error})") from None
        file.seek(0)
        if file.peek(4).startswith(b"PAR1") or kind_of(name) == "parquet":
            print(f"qlorajob: reading {name} as Parquet")
            yield from _parquet_rows(file, name)
        else:
            with decoding.open_text(file, name, encoding, warnings) as text:
                print(f"qlorajob: reading {name} as {text.encoding}")
                yield from _text_rows(text, name, has_columns)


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
    raise invalid(f"{name} is not JSON, JSON Lines, CSV, TSV or Parquet; plain text must be named .txt")


def _lines(text: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise invalid(f"{name} line {number}: {TOO_LONG}")
        yield line.lstrip("\ufeff").rstrip("\x1a")  # joined files keep their BOMs and end-of-file marks


def _parquet_rows(file: BinaryIO, name: str) -> Iterator[Row]:
    import pyarrow.parquet

    with tempfile.TemporaryFile() as unzipped:
        if is_gzip := isinstance(file, gzip.GzipFile):
            shutil.copyfileobj(file, unzipped)  # Parquet is read out of order, which is slow through gzip
        try:
            batches = pyarrow.parquet.ParquetFile(unzipped if is_gzip else file).iter_batches(batch_size=1024)
            for number, values in enumerate(itertools.chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield Row(values, f"{name} row {number}")
        except (pyarrow.ArrowException, OSError) as error:
            raise invalid(f"{name} is not a whole Parquet file ({error})") from None
