"""A row is one record of a dataset's file. It carries its location, so that an error can name the file and line."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed

MAX_BYTES = 2**35
MAX_ROW_CHARACTERS = 2**24
TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"
CHOOSE_YOURSELF = "spec.dataset.files chooses the files to read"
TOO_DEEP = "its lists or objects are nested too deeply"

ColumnCheck = Callable[[Iterable[str]], bool]
"""Says whether a row with these column names could be trained on."""


@dataclass
class Remarks:
    """What the user must be told about a row. Each stage adds to it, and tally.py counts over all rows."""

    warnings: set[str] = field(default_factory=set)
    """Each goes on from "In 3 of 20 rows, ". Rows with the same fault must have the same words."""
    unused: set[str] = field(default_factory=set)
    """The columns and keys that hold something which the model never sees."""


@dataclass(frozen=True)
class Row:
    values: dict[str, Any]
    location: str
    remarks: Remarks = field(default_factory=Remarks)
    is_columnar: bool = False
    """Parquet and Arrow give every object the keys of all the others, so a null there stands for no key."""
    takes_images: bool = False
    """Whether the model can see images. If it cannot, a row that has one is refused."""

    @property
    def is_blank(self) -> bool:
        return all(value is None or (isinstance(value, str) and not value.strip()) for value in self.values.values())

    def warn(self, warning: str) -> None:
        self.remarks.warnings.add(warning)

    def error(self, problem: str) -> Diagnosed:
        return invalid(f"{self.location}: {problem}")


def invalid(message: str) -> Diagnosed:
    return Diagnosed(Reason.DATASET_INVALID, message)


def listed(names: Iterable[str], most: int = 8) -> str:
    """Join names for a message, and count those that it has no room for."""
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most:,} more" if ordered[most:] else "")
