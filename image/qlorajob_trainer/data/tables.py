"""Reads CSV and TSV as spreadsheets save them: with any usual delimiter, and perhaps a title above the header."""

import csv
import itertools
from collections.abc import Iterator

from qlorajob_trainer.data.rows import MAX_ROW_CHARACTERS, ColumnCheck, Row, invalid

_HEADER_WITHIN_LINES = 50


def starts_with_header(start: str, has_columns: ColumnCheck) -> bool:
    """Say whether a text of unknown kind is a table, and not prose that happens to name a column."""
    headers = (_split_header(line)[1] for line in start.split("\n")[:5])
    return any(len(names) > 1 and " " not in names[0] and has_columns(names) for names in headers)


def read(lines: Iterator[str], name: str, has_columns: ColumnCheck) -> Iterator[Row]:
    """Yield the rows below the first line that names columns to train on."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    first = list(itertools.islice(lines, _HEADER_WITHIN_LINES)) or [""]
    headers = [_split_header(line) for line in first]
    # If no line does, the fullest early one is the header, so that the error can list the file's columns.
    fullest = max(headers[:5], key=lambda header: sum(map(bool, header[1])))
    delimiter, names = header = next((each for each in headers if has_columns(each[1])), fullest)
    number, folded = headers.index(header) + 1, [column.lower() for column in names]
    if twice := next((column for column in folded if column and folded.count(column) > 1), None):
        raise invalid(f"{name} line {number}: two columns are named {twice!r}")
    is_spaced = 0 < first[number - 1].count(delimiter) == first[number - 1].count(f"{delimiter} ")
    body = itertools.chain(first[number:], lines)
    for line in body:
        location = f"{name} line {number + 1}"
        # The reader takes further lines only while a quoted cell is open.
        reader = csv.reader(itertools.chain([line], body), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            if delimiter != "\t" or reader.line_num > 1 or "end of data" in str(error):
                raise invalid(f"{location}: its quotes do not pair up ({error})") from None
            cells = line.rstrip("\n").split("\t")  # TSV often has no quoting, and then a quote is text
        number += reader.line_num
        if any(cell.strip() for cell in cells[len(names) :]):
            advice = f"put quotes round text with a {delimiter!r}"
            raise invalid(f"{location}: it has {len(cells)} cells under {len(names)} columns: {advice}")
        if [cell.strip().lower() for cell in cells] != folded:  # joined files repeat their header
            yield Row({column: cell for column, cell in zip(names, cells, strict=False) if column}, location)


def _split_header(line: str) -> tuple[str, list[str]]:
    """Return the delimiter that splits a line into the most cells, and those cells."""
    line = line[:100_000].replace("\0", "")
    readers = {mark: csv.reader([line], delimiter=mark, skipinitialspace=True) for mark in ",;\t|"}
    splits = ((mark, [cell.strip() for cell in next(reader, [])]) for mark, reader in readers.items())
    return max(splits, key=lambda split: len(split[1]))
