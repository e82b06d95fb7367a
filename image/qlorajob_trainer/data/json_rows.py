"""Streams the rows of a JSON array or of JSON Lines."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import TextIO

from qlorajob_trainer.data.rows import MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LONG, ColumnCheck, Row, invalid

_NEXT_VALUE = re.compile(r"[^\s,\ufeff\x1a]")


class SpelledFloat(float):
    """A float that remembers its spelling, so that the answer 1.50 is not taught as 1.5."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def read(text: TextIO, name: str, has_columns: ColumnCheck) -> Iterator[Row]:
    """Yield the file's objects or, if it is one object such as {"data": [...]}, the objects in its only list."""
    rows = _objects(text, name)
    first = list(itertools.islice(rows, 2))
    if len(first) == 1 and not has_columns(first[0].values):
        lists = [value for value in first[0].values.values() if isinstance(value, list)]
        if len(lists) == 1 and lists[0] and all(isinstance(row, dict) for row in lists[0]):
            return (Row(row, f"{name} row {number}") for number, row in enumerate(lists[0], 1))
    return itertools.chain(first, rows)


def in_field(text: TextIO, name: str, field: str) -> Iterator[Row]:
    """Yield the rows in one field of a file that is one object. A row that is a string is plain text."""
    wrappers = list(itertools.islice(_objects(text, name), 2))
    rows = wrappers[0].values.get(field) if len(wrappers) == 1 else None
    if not isinstance(rows, list) or not all(isinstance(row, dict | str) for row in rows):
        raise invalid(f"{name} must be one object with a list of rows in {field!r}, as the dataset's card says")
    for number, row in enumerate(rows, 1):
        yield Row(row if isinstance(row, dict) else {"text": row}, f"{name} row {number}")


def _objects(text: TextIO, name: str) -> Iterator[Row]:
    """Parse one object at a time. ijson would name no lines, and refuse the NaN and raw tabs that real files hold."""
    decoder = json.JSONDecoder(strict=False, parse_float=SpelledFloat)
    buffer, position, line, in_array = "", 0, 1, False
    for chunk in itertools.chain(iter(lambda: text.read(2**20), ""), [""]):
        buffer, position = buffer[position:] + chunk, 0
        while found := _NEXT_VALUE.search(buffer, position):
            line, position = line + buffer.count("\n", position, found.start()), found.start()
            if found[0] == ("]" if in_array else "["):
                in_array, position = not in_array, found.end()
                continue
            try:
                values, end = decoder.raw_decode(buffer, position)
            except json.JSONDecodeError as error:
                if chunk and (error.msg.startswith("Unterminated") or error.pos > len(buffer) - 16):
                    break  # the row may go on in the next chunk
                problem = f"{error.msg.removesuffix(' at')} at {buffer[error.pos : error.pos + 20]!r}"
                raise invalid(f"{name} line {line}: the row is not valid JSON ({problem})") from None
            except RecursionError:
                raise invalid(f"{name} line {line}: {TOO_DEEP}") from None
            except ValueError as error:
                raise invalid(f"{name} line {line}: the row cannot be read ({error})") from None
            if not isinstance(values, dict):
                raise invalid(f"{name} line {line}: a row must be a JSON object, and this is {str(values)[:40]!r}")
            yield Row(values, f"{name} line {line}")
            line, position = line + buffer.count("\n", position, end), end
        if len(buffer) - position > MAX_ROW_CHARACTERS:
            raise invalid(f"{name} line {line}: {TOO_LONG}")
    if in_array:
        raise invalid(f"{name} ends before its closing ']': the file is cut short")
