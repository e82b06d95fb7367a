"""Reads an Excel workbook. Each sheet that has the columns is a table."""

import datetime
import itertools
import re
import warnings as library_warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

from qlorajob_trainer.data import splits, tables
from qlorajob_trainer.data.rows import ColumnCheck, Row, invalid, listed

MAX_UNZIPPED_BYTES = 2**30  # a workbook's strings are all held in memory
_SHOWN_AS_STORED = re.compile(r"General|@|0")


def read(file: BinaryIO, name: str, has_columns: ColumnCheck, warnings: list[str]) -> Iterator[Row]:
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_UNZIPPED_BYTES:
            raise invalid(f"{name} unzips to more than a workbook's limit of 1 GiB: save it as CSV")
        with library_warnings.catch_warnings(action="ignore"):  # of styles and extensions that it would not save
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        first = {sheet: _first_lines(sheet) for sheet in sheets}
        filled = [sheet for sheet in sheets if any(any(cells) for cells in first[sheet])]
        suitable = [sheet for sheet in filled if any(map(has_columns, first[sheet]))] or filled[:1]
        shown = [sheet for sheet in suitable if sheet.sheet_state == "visible"]
        chosen = [sheet for sheet in shown if not splits.is_held_out(sheet.title)] or shown or suitable
        if left_out := [repr(sheet.title) for sheet in filled if sheet not in chosen]:
            why = "are hidden, are named as held out, or lack the columns"
            warnings.append(f"The sheets {listed(left_out)} of {name} are left out, as they {why}.")
        for sheet in chosen:
            yield from _rows(sheet, first[sheet], f"{name} sheet {sheet.title!r}", has_columns)
    except (zipfile.BadZipFile, zlib.error, ParseError, KeyError, OSError, ValueError) as error:
        raise invalid(f"{name} is not a whole Excel workbook ({error}): unzip it, or save it as .xlsx") from None


def _rows(sheet: Any, first: list[list[str]], name: str, has_columns: ColumnCheck) -> Iterator[Row]:
    index = tables.find_header(first, has_columns)
    header = tables.Header(first[index], f"{name} row {index + 1}")
    for number, cells in enumerate(sheet.iter_rows(min_row=index + 2), index + 2):
        row = Row(header.values([_text(cell.value) for cell in cells]), f"{name} row {number}")
        for column, cell in zip(header.names, cells, strict=False):
            if cell.data_type == "e":
                row.warn(f"the column {column!r} holds an error, such as #N/A, which is read as text.")
            elif type(cell.value) in (int, float) and not _SHOWN_AS_STORED.fullmatch(cell.number_format):
                row.warn(f"a number in the column {column!r} is read without its format, so 50% becomes 0.5.")
        yield row


def _first_lines(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs write a size that is too small, and the rest would be lost
    lines = itertools.islice(sheet.iter_rows(values_only=True), tables.HEADER_WITHIN_LINES)
    return [[_text(value).strip() for value in line] for line in lines]


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel keeps
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
