"""A dataset's rows, each with its place for error messages."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed

MAX_ROW_CHARACTERS = 2**24

KnowsColumns = Callable[[Iterable[str]], bool]
"""Whether a row with these column names could be trained on."""


@dataclass(frozen=True)
class Row:
    values: dict[str, Any]
    place: str

    def error(self, problem: str) -> Diagnosed:
        return invalid(f"{self.place}: {problem}")


def invalid(message: str) -> Diagnosed:
    return Diagnosed(Reason.DATASET_INVALID, message)


def too_long(place: str) -> Diagnosed:
    return invalid(f"{place}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters")
