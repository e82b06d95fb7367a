"""Reads CSV and TSV as spreadsheets save them: with any usual delimiter, and perhaps a title above the header."""

import collections
import csv
import itertools
from collections.abc import Iterator

from qlorajob_trainer.data.rows import MAX_ROW_CHARACTERS, ColumnCheck, Row, invalid

HEADER_WITHIN_LINES = 50
_QUOTE_IS_TEXT = "a cell begins with a quote that its line does not close, so the quote is read as text."
_MAY_BE_MERGED = (
    "a quoted cell runs over lines that look like rows. If they are, a stray quote has merged them: double it, and put "
    "quotes round its cell."
)


class Header:
    def __init__(self, names: list[str], location: str) -> None:
        self.names, self._folded = names, [name.lower() for name in names]
        if twice := next((name for name in self._folded if name and self._folded.count(name) > 1), None):
            raise invalid(f"{location}: two columns are named {twice!r}")

    def values(self, cells: list[str]) -> dict[str, str]:
        """Return a line's cells by column. There are none where joined files repeat their header."""
        if [cell.strip().lower() for cell in cells] == self._folded:
            return {}
        columns = enumerate(zip(itertools.chain(self.names, itertools.repeat("")), cells, strict=False), 1)
        # pandas writes its index as a first column without a name.
        return {name or f"column {at}": cell for at, (name, cell) in columns if name or (cell and at > 1)}


def find_header(lines: list[list[str]], has_columns: ColumnCheck) -> int:
    """Find the first line that names columns to train on, or else the fullest early one, which an error will list."""
    fullest = max(range(len(lines))[:5], key=lambda index: sum(map(bool, lines[index])))
    return next((index for index, names in enumerate(lines) if has_columns(names)), fullest)


def starts_with_header(start: str, has_columns: ColumnCheck) -> bool:
    """Say whether a text of unknown kind is a table, and not prose such as "Text, as we know, is hard"."""
    for number, line in enumerate(start.split("\n")[:5]):
        delimiter, names = _split_header(line)
        if len(names) > 1 and has_columns(names):
            names_a_pair = has_columns(name for name in names if name.lower() != "text")
            has_phrases = any(part.split()[1:] for part in (names if names_a_pair else [line]))
            if delimiter == "\t" or (not has_phrases and (names_a_pair or not number)):
                return True
    return False


def read(lines: Iterator[str], name: str, has_columns: ColumnCheck) -> Iterator[Row]:
    """Yield the rows below the first line that names columns to train on."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    first = list(itertools.islice(lines, HEADER_WITHIN_LINES)) or [""]
    headers = [_split_header(line) for line in first]
    number = find_header([names for _, names in headers], has_columns) + 1
    delimiter, names = headers[number - 1]
    header = Header(names, f"{name} line {number}")
    is_spaced = 0 < first[number - 1].count(delimiter) == first[number - 1].count(f"{delimiter} ")
    records = _Records(itertools.chain(first[number:], lines), delimiter, is_spaced, len(names))
    while records.has_more():
        row = Row({}, f"{name} line {number + 1}")
        cells, length = records.take(row)
        number += length
        if any(cell.strip() for cell in cells[len(names) :]):
            advice = f"put quotes round text with a {delimiter!r}"
            raise row.error(f"it has {len(cells)} cells under {len(names)} columns: {advice}")
        row.values.update(header.values(cells))
        yield row


class _Records:
    """Splits lines into cells. A TSV often has no quoting at all, and then a quote is text."""

    def __init__(self, lines: Iterator[str], delimiter: str, is_spaced: bool, width: int) -> None:
        self._lines, self._delimiter, self._is_spaced, self._width = lines, delimiter, is_spaced, width
        self._ahead = collections.deque[str]()

    def has_more(self) -> bool:
        self._ahead.extend(itertools.islice(self._lines, 0 if self._ahead else 1))
        return bool(self._ahead)

    def take(self, row: Row) -> tuple[list[str], int]:
        """Return the next row's cells, and the number of its lines."""
        taken: list[str] = []

        def lines() -> Iterator[str]:  # the reader takes further ones only while a quoted cell is open
            while self.has_more():
                taken.append(self._ahead.popleft())
                yield taken[-1]

        reader = csv.reader(lines(), delimiter=self._delimiter, skipinitialspace=self._is_spaced, strict=True)
        cells, problem = None, ""
        try:
            cells = next(reader)
        except csv.Error as error:
            problem = str(error)
        is_open = len(taken) > 1 or "end of data" in problem
        like_rows = [self._is_like_a_row(line) for line in taken if line.strip()] if is_open else []
        if self._delimiter == "\t" and (all(like_rows) if is_open else cells is None):
            self._ahead.extendleft(reversed(taken[1:]))
            row.remarks.warnings.update([_QUOTE_IS_TEXT] * is_open)
            return taken[0].rstrip("\n").split("\t"), 1
        if cells is None:
            raise row.error(f"its quotes do not pair up ({problem})")
        if is_open and like_rows[0] and (any if self._delimiter == "\t" else all)(like_rows[1:] or [False]):
            row.warn(_MAY_BE_MERGED)
        return cells, len(taken)

    def _is_like_a_row(self, line: str) -> bool:
        """Say whether a line is a row by itself. Indented code begins with a tab, and prose has spaces after commas."""
        first, *rest = line.split(self._delimiter)
        is_prose = self._delimiter != "\t" and not self._is_spaced and any(cell.startswith(" ") for cell in rest)
        return 0 < len(rest) == self._width - 1 and bool(first.strip()) and not is_prose


def _split_header(line: str) -> tuple[str, list[str]]:
    """Return the delimiter that splits a line into the most cells, and those cells."""
    line = line[:100_000].replace("\0", "")
    readers = {mark: csv.reader([line], delimiter=mark, skipinitialspace=True) for mark in ",;\t|"}
    splits = ((mark, [cell.strip() for cell in next(reader, [])]) for mark, reader in readers.items())
    return max(splits, key=lambda split: len(split[1]))
