"""Turns a row of any supported format into a conversation or a plain text."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from qlorajob.api.locations import DataSource
from qlorajob_trainer.data import image_rows, messages, metadata
from qlorajob_trainer.data.images import FoundImage
from qlorajob_trainer.data.messages import Message
from qlorajob_trainer.data.rows import TOO_DEEP, Remarks, Row

# Formats are tried in this order, because many datasets have a `text` column beside better ones.
_NEEDED_COLUMNS = {
    "chat": ("messages",),
    "sharegpt": ("conversations",),
    "alpaca": ("instruction", "output"),
    "promptCompletion": ("prompt", "completion"),
    "text": ("text",),
}
ARE_PAIRS = "it has a chosen and a rejected answer, so it is a preference pair: set spec.objective.type to dpo or orpo"
# Other tools' names for the columns of a pair.
_ALIASES = {"chosen": "chosen_response", "rejected": "rejected_response"}


@dataclass(frozen=True)
class Content:
    """What one row teaches: either a conversation with its tools, or a plain text."""

    location: str
    messages: list[Message] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    text: str | None = None
    is_pair: bool = False
    """Whether it is a prompt and its completion, both as text. Such a prompt may have been templated already."""
    blank: str | None = None
    """What is empty in it, if that leaves nothing to learn, or would teach an answer to no question."""
    is_excluded: bool = False
    """Whether the row itself says that it must not be learnt."""
    remarks: Remarks = field(default_factory=Remarks)
    images: list[FoundImage] = field(default_factory=list)
    """Each has a mark in the messages, in this order."""
    learnt_from: int = 0
    """Where in `text` the prompt ends."""
    rejected: "Content | None" = None
    """In a preference pair, the same with the worse answer."""
    is_desirable: bool = True


class RowParser:
    """Parses the rows of one file. Unless the spec names the format, the first row decides it."""

    def __init__(
        self, dataset: DataSource, find_image: Callable[[image_rows.Reference, str], FoundImage] | None = None
    ) -> None:
        """`find_image` takes a row's reference and its location. Without it, a row with an image is refused."""
        self._find_image = find_image
        self._names: dict[str, str] = dataset.columns.to_wire()
        named = [name for name, needed in _NEEDED_COLUMNS.items() if self._names.keys() & set(needed)]
        self._candidates = named or list(_NEEDED_COLUMNS) if dataset.format == "auto" else [dataset.format]
        self._format = ""
        self._ignored = set(map(metadata.folded, dataset.ignore or ()))
        self._unread: dict[str, Any] = {}
        """The columns of the current row that hold something, and that nothing has read yet."""

    def has_columns(self, columns: Iterable[str]) -> bool:
        """Say whether these are the columns of any objective's rows. Those of another one get an error that says so."""
        names = list(columns)
        return self._matching_format(names) is not None or self._has_pair(names)

    def parse(self, row: Row) -> Content:
        row = dataclasses.replace(row, takes_images=True) if self._find_image else row
        filled = ((metadata.folded(key), value) for key, value in row.values.items())
        self._unread = {k: value for k, value in filled if k not in self._ignored and not metadata.is_empty(value)}
        try:
            content = self._content(row)
        except RecursionError:
            raise row.error(TOO_DEEP) from None
        metadata.note_unused(row, self._unread)
        return content

    def _content(self, row: Row) -> Content:
        self._settle_format(row)
        if self._format == "text":
            return self._plain_text(row)
        turns = self._turns(row)
        if (not turns or turns[-1]["role"] != "assistant") and self._has_pair(self._unread):
            raise row.error(ARE_PAIRS)
        if label := metadata.take_bad_label(self._unread):
            advice = f"To learn such answers all the same, add {label} to spec.dataset.ignore"
            row.warn(
                f"{label!r} is false, which marks a bad answer, so the row is skipped. {advice}. "
                "To learn to avoid them, set spec.objective.type to kto."
            )
        content = self._conversation(row, turns)
        return dataclasses.replace(content, is_excluded=True) if label else content

    def _settle_format(self, row: Row) -> None:
        self._format = self._format or self._matching_format(list(row.values)) or self._requested_format(row)

    def _has_pair(self, columns: Iterable[str]) -> bool:
        return all(self._key(columns, column) for column in _ALIASES)

    @property
    def _needed(self) -> tuple[str, ...]:
        return _NEEDED_COLUMNS[self._format]

    @property
    def _reads_tools(self) -> bool:
        return self._format in ("chat", "sharegpt") or "tools" in self._names

    def _plain_text(self, row: Row) -> Content:
        text = self._text(row, "text")
        blank = None if text.strip() else f"the column {self._name('text')!r} is empty"
        return Content(row.location, text=text, blank=blank, is_excluded=self._is_excluded(row), remarks=row.remarks)

    def _conversation(self, row: Row, turns: list[Message]) -> Content:
        is_pair = self._format == "promptCompletion" and isinstance(self._value(row, "prompt"), str)
        if turns and turns[0]["role"] != "system" and (system := self._text(row, "system")):
            turns.insert(0, {"role": "system", "content": system})
        tools = messages.parse_tools(row, self._value(row, "tools")) if self._reads_tools else []
        images = self._images(row, turns)
        is_excluded = self._is_excluded(row)
        self._forget_repeats(turns)
        is_pair &= len(turns) == 2 and not images
        return Content(row.location, turns, tools, None, is_pair, self._blank(turns), is_excluded, row.remarks, images)

    def _images(self, row: Row, turns: list[Message]) -> list[FoundImage]:
        column, found = self._names.get("images"), []
        if self._find_image:
            references = image_rows.place(row, turns, image_rows.take(row, self._unread, column))
            found = [self._find_image(each, row.location) for each in references]
        metadata.refuse_media(row, self._unread)
        return found

    def _is_excluded(self, row: Row) -> bool:
        if name := metadata.take_switches(row, self._unread):
            row.warn(f"{name!r} is false or 0, so the row is skipped. To learn it, add {name} to spec.dataset.ignore.")
        return name is not None

    def _turns(self, row: Row) -> list[Message]:
        if self._format in ("chat", "sharegpt"):
            return messages.parse(row, self._value(row, self._needed[0]), self._ignored)
        if self._format == "alpaca":
            last = [self._instruction(row), {"role": "assistant", "content": self._text(row, "output")}]
        else:
            last = [*self._as_messages(row, "prompt", "user"), *self._as_messages(row, "completion", "assistant")]
        return [*self._history(row), *last]

    def _instruction(self, row: Row) -> Message:
        parts = self._text(row, "instruction"), self._text(row, "input")
        return {"role": "user", "content": "\n\n".join(filter(str.strip, parts))}

    def _history(self, row: Row) -> list[Message]:
        """Read earlier turns, as LLaMA-Factory's pairs or as messages. Any other `history` is left unread."""
        history = self._unread.get("history")
        if isinstance(history, str):
            with contextlib.suppress(ValueError):
                history = json.loads(history, strict=False)
        if not isinstance(history, list):
            return []
        if all(isinstance(pair, list) and len(pair) == 2 for pair in history):
            roles = ("user", "assistant")
            history = [
                {"role": who, "content": said} for pair in history for who, said in zip(roles, pair, strict=True)
            ]
        elif not all(isinstance(turn, dict) and turn.keys() & {"role", "from"} for turn in history):
            return []
        del self._unread["history"]
        return messages.parse(row, history, self._ignored)

    def _as_messages(self, row: Row, column: str, role: str) -> list[Message]:
        """Read a prompt or a completion, which is text or messages. Nothing in a prompt is supervised."""
        value = self._value(row, column)
        if messages.is_list_of_objects(value) and value:
            turns = messages.parse(row, value, self._ignored)
            return [turn | {"weight": 0} if role == "user" else turn for turn in turns]
        return [{"role": role, "content": self._text(row, column)}]

    def _forget_repeats(self, turns: list[Message]) -> None:
        """Many datasets repeat their question in a column of its own, or the whole conversation as `text`."""
        said = {turn["content"].strip() for turn in turns}
        for name, value in list(self._unread.items()):
            if isinstance(value, str) and (value.strip() in said or (name == "text" and all(s in value for s in said))):
                del self._unread[name]

    def _blank(self, turns: list[Message]) -> str | None:
        columns = [repr(self._name(column)) for column in self._needed]
        if not turns:
            return f"the column {columns[0]} is empty"
        if any(turn["role"] == "user" and not turn["content"].strip() for turn in turns):
            return f"the column {columns[0]} is empty" if columns[1:] else "a message of the user is empty"
        if not any(turn["role"] == "assistant" and messages.says_something(turn) for turn in turns[1:]):
            return f"the column {columns[1]} is empty" if columns[1:] else "no message of the assistant answers"
        return None

    def _matching_format(self, columns: list[str]) -> str | None:
        fits = (name for name in self._candidates if all(self._key(columns, c) for c in _NEEDED_COLUMNS[name]))
        return next(fits, None)

    def _requested_format(self, row: Row) -> str:
        if self._has_pair(row.values) and not self._names.keys() & {"completion", "output", "messages", "text"}:
            raise row.error(ARE_PAIRS)
        if len(self._candidates) < len(_NEEDED_COLUMNS):
            return self._candidates[0]  # reading the row will name the column that is missing
        known = ", or ".join(" and ".join(needed) for needed in _NEEDED_COLUMNS.values())
        raise row.error(f"its columns are {outline(row)}, not {known}; name yours in spec.dataset.columns")

    def _name(self, column: str) -> str:
        return self._names.get(column, column)

    def _key(self, columns: Iterable[str], column: str) -> str | None:
        """Find the file's own spelling of a column's name, which may differ in case and in outer spaces."""
        name = self._name(column)
        spellings = (metadata.folded(name), _ALIASES[name]) if name in _ALIASES else (metadata.folded(name),)
        alike = (key for spelling in spellings for key in columns if metadata.folded(key) == spelling)
        return name if name in columns else next(alike, None)

    def _value(self, row: Row, column: str) -> Any:
        key = self._key(row.values, column)
        if key is None and column in self._needed:
            raise row.error(f"it has no column {self._name(column)!r}, only {outline(row)}")
        if key is None or (metadata.folded(key) in self._ignored and column not in self._needed):
            return None
        self._unread.pop(metadata.folded(key), None)
        return row.values[key]

    def _text(self, row: Row, column: str) -> str:
        return messages.as_text(row, self._value(row, column), self._name(column))


def outline(row: Row) -> str:
    names = ", ".join(repr(name[:40]) for name in list(row.values)[:12]) or "none"
    return names if len(row.values) != 1 else f"{names} (holding {str(*row.values.values())[:20]!r})"
