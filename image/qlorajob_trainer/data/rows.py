"""A row is one record of a dataset's file. It carries its location, so that an error can name the file and line."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed

MAX_ROW_CHARACTERS = 2**24
TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"

ColumnCheck = Callable[[Iterable[str]], bool]
"""Says whether a row with these column names could be trained on."""


@dataclass(frozen=True)
class Row:
    values: dict[str, Any]
    location: str

    @property
    def is_blank(self) -> bool:
        return all(value is None or (isinstance(value, str) and not value.strip()) for value in self.values.values())

    def error(self, problem: str) -> Diagnosed:
        return invalid(f"{self.location}: {problem}")


def invalid(message: str) -> Diagnosed:
    return Diagnosed(Reason.DATASET_INVALID, message)
