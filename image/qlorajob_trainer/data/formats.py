"""Turns a row of any supported format into a conversation or a plain text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from qlorajob.api.locations import Dataset
from qlorajob_trainer.data import messages
from qlorajob_trainer.data.messages import Message
from qlorajob_trainer.data.rows import Row

# Formats are tried in this order, because many datasets have a `text` column beside better ones.
_NEEDED_COLUMNS = {
    "chat": ("messages",),
    "sharegpt": ("conversations",),
    "alpaca": ("instruction", "output"),
    "promptCompletion": ("prompt", "completion"),
    "text": ("text",),
}


@dataclass(frozen=True)
class Content:
    """What one row teaches: either a conversation with its tools, or a plain text."""

    location: str
    messages: list[Message] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    text: str | None = None

    @property
    def is_empty(self) -> bool:
        """Say whether there is no text, or a user's turn is blank, which would teach an answer to no question."""
        if self.text is not None:
            return not self.text.strip()
        return not self.messages or any(m["role"] == "user" and not m["content"].strip() for m in self.messages)


class RowParser:
    """Parses the rows of one file. Unless the spec names the format, the first row decides it."""

    def __init__(self, dataset: Dataset) -> None:
        self._names: dict[str, str] = dataset.columns.to_wire()
        named = [name for name, needed in _NEEDED_COLUMNS.items() if self._names.keys() & set(needed)]
        self._candidates = named or list(_NEEDED_COLUMNS) if dataset.format == "auto" else [dataset.format]
        self._format = ""

    def has_columns(self, columns: Iterable[str]) -> bool:
        return self._matching_format(list(columns)) is not None

    def parse(self, row: Row) -> Content:
        self._format = self._format or self._matching_format(list(row.values)) or self._requested_format(row)
        if self._format == "text":
            return Content(row.location, text=self._text(row, "text"))
        turns = self._turns(row)
        if (system := self._text(row, "system")) and turns and turns[0]["role"] != "system":
            turns.insert(0, {"role": "system", "content": system})
        is_chat = self._format in ("chat", "sharegpt") or "tools" in self._names
        return Content(row.location, turns, messages.parse_tools(row, self._value(row, "tools")) if is_chat else [])

    def _turns(self, row: Row) -> list[Message]:
        if self._format in ("chat", "sharegpt"):
            return messages.parse(row, self._value(row, _NEEDED_COLUMNS[self._format][0]))
        if self._format == "alpaca":
            request = "\n\n".join(filter(str.strip, (self._text(row, "instruction"), self._text(row, "input"))))
            return [{"role": "user", "content": request}, {"role": "assistant", "content": self._text(row, "output")}]
        return [*self._as_messages(row, "prompt", "user"), *self._as_messages(row, "completion", "assistant")]

    def _as_messages(self, row: Row, column: str, role: str) -> list[Message]:
        """Read a prompt or a completion, which is text or messages. Nothing in a prompt is supervised."""
        value = self._value(row, column)
        if isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value):
            return [turn | {"weight": 0} if role == "user" else turn for turn in messages.parse(row, value)]
        return [{"role": role, "content": self._text(row, column)}]

    def _matching_format(self, columns: list[str]) -> str | None:
        fits = (name for name in self._candidates if all(self._key(columns, c) for c in _NEEDED_COLUMNS[name]))
        return next(fits, None)

    def _requested_format(self, row: Row) -> str:
        if len(self._candidates) < len(_NEEDED_COLUMNS):
            return self._candidates[0]  # reading the row will name the column that is missing
        known = ", or ".join(" and ".join(needed) for needed in _NEEDED_COLUMNS.values())
        raise row.error(f"its columns are {_outline(row)}, not {known}; name yours in spec.dataset.columns")

    def _key(self, columns: Iterable[str], column: str) -> str | None:
        """Find the file's own spelling of a column's name, which may differ in case and in outer spaces."""
        name = self._names.get(column, column)
        alike = (key for key in columns if key.strip().lower() == name.strip().lower())
        return name if name in columns else next(alike, None)

    def _value(self, row: Row, column: str) -> Any:
        key = self._key(row.values, column)
        if key is None and column in _NEEDED_COLUMNS[self._format]:
            raise row.error(f"it has no column {self._names.get(column, column)!r}, only {_outline(row)}")
        return row.values[key] if key else None

    def _text(self, row: Row, column: str) -> str:
        return messages.as_text(row, self._value(row, column), self._names.get(column, column))


def _outline(row: Row) -> str:
    names = ", ".join(repr(name[:40]) for name in list(row.values)[:12]) or "none"
    return names if len(row.values) != 1 else f"{names} (holding {str(*row.values.values())[:20]!r})"
