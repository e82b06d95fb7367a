"""Parses the rows that preferences are learnt from: pairs of answers, and answers with a label."""

import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

from qlorajob_trainer.data import messages, metadata
from qlorajob_trainer.data.formats import ARE_PAIRS, Content, RowParser, outline
from qlorajob_trainer.data.messages import Message
from qlorajob_trainer.data.rows import Row

# A pair's prompt is in the first of these columns that the row has. Each is read as in the format beside it.
_PROMPT_COLUMNS = {
    "prompt": "promptCompletion",
    "instruction": "alpaca",
    "conversations": "sharegpt",
    "messages": "chat",
    **dict.fromkeys(("question", "query", "input"), "promptCompletion"),
}
# A table holds messages as JSON.
_SPELLED_MESSAGES = re.compile(
    r"""\s*(\[\s*)?\{.*?["'](role|from)["']\s*:\s*["'](system|user|assistant|human|gpt)["']""", re.DOTALL
)
_ARE_LABELLED = "it has an answer and a label, so it is no pair: set spec.objective.type to kto"
_ARE_SUPERVISED = "it has one answer and no {}, so it shows no preference: set spec.objective.type to sft"


class _PreferenceParser(RowParser):
    _reads_tools = True

    def _as_messages(self, row: Row, column: str, role: str) -> list[Message]:
        value = _as_objects(self._value(row, column))
        if value is None:
            return [{"role": role, "content": self._text(row, column)}]
        return messages.parse(row, value, self._ignored)

    def _label_key(self, columns: Iterable[str]) -> str | None:
        names = ["label"] if "label" in self._names else metadata.LABELS
        return next(filter(None, (self._key(columns, name) for name in names)), None)


class LabelledParser(_PreferenceParser):
    """Parses KTO's rows: a conversation in any format, and whether its last answer is desirable."""

    def _content(self, row: Row) -> Content:
        if not (key := self._label_key(row.values)):
            if self._has_pair(row.values):
                raise row.error(ARE_PAIRS)
            advice = _ARE_SUPERVISED.format(repr(self._name("label"))) + ", or name it in spec.dataset.columns.label"
            self._settle_format(row)
            raise row.error(f"its columns are {outline(row)}; {advice}")
        self._settle_format(row)
        if self._format == "text":
            raise row.error("it is plain text, and kto needs a prompt and a completion")
        self._unread.pop(metadata.folded(key), None)
        if (label := metadata.as_number(row.values[key])) not in (0, 1):
            raise row.error(f"{key!r} must be true or false, not {str(row.values[key])[:40]!r}")
        turns = self._turns(row)
        asked = max((number for number, turn in enumerate(turns, 1) if turn["role"] == "user"), default=0)
        content = self._conversation(row, [*map(_unlearnt, turns[:asked]), *turns[asked:]])
        return dataclasses.replace(content, is_desirable=bool(label))


class PairParser(_PreferenceParser):
    """Parses a chosen and a rejected answer. Their prompt has a column of its own, or is what both begin with."""

    _needed = ("chosen", "rejected")

    def _content(self, row: Row) -> Content:
        self._require_pair(row)
        prompt = self._prompt(row)
        values = [self._value(row, column) for column in self._needed]
        if self._unread.get("messages") == values[0]:  # it repeats the chosen conversation, for supervised training
            del self._unread["messages"]
        if not prompt and not any(map(_as_objects, values)):
            return self._texts(row)
        chosen, rejected = (self._as_messages(row, column, "assistant") for column in self._needed)
        if prompt and prompt[-1] == chosen[-1]:
            prompt.pop()
        chosen, rejected = _continued(row, prompt, chosen), _continued(row, prompt, rejected)
        shared = len(os.path.commonprefix([[*map(repr, each[:-1])] for each in (chosen, rejected)]))  # noqa: RUF071
        prompt, chosen, rejected = [*map(_unlearnt, chosen[:shared])], chosen[shared:], rejected[shared:]
        content = self._conversation(row, [*prompt, *chosen])
        self._forget_repeats(rejected)
        other = dataclasses.replace(content, messages=[*content.messages[: -len(chosen)], *rejected])
        return dataclasses.replace(content, rejected=other, blank=self._flaw(prompt, chosen, rejected))

    def _require_pair(self, row: Row) -> None:
        if any(self._key(row.values, column) for column in self._needed) or self._names.keys() & self._needed:
            return  # reading the row will name a column that is missing
        if self._matching_format(list(row.values)):
            is_labelled = self._label_key(row.values) is not None
            raise row.error(_ARE_LABELLED if is_labelled else _ARE_SUPERVISED.format("rejected one"))
        raise row.error(f"its columns are {outline(row)}, not chosen and rejected; name yours in spec.dataset.columns")

    def _prompt(self, row: Row) -> list[Message]:
        """Read the explicit prompt. Return no messages if the row has none."""
        allowed = [column for column, kind in _PROMPT_COLUMNS.items() if kind in self._candidates]
        named = [column for column in allowed if column in self._names and column != "input"]
        found = (column for column in named or allowed if self._key(self._unread, column))
        column = next(found, None)
        self._format = _PROMPT_COLUMNS[column] if column else "chat"
        if column is None:
            if named and not self._key(row.values, named[0]):
                raise row.error(f"it has no column {self._name(named[0])!r}, only {outline(row)}")
            present = [each for each in row.values if metadata.folded(each) not in self._ignored]
            has_column = any(self._key(present, each) for each in named or allowed)
            is_text = not _as_objects(self._value(row, "chosen"))
            return [{"role": "user", "content": ""}] if has_column and is_text else []
        if self._format in ("chat", "sharegpt"):
            return messages.parse(row, self._value(row, column), self._ignored)
        last = [self._instruction(row)] if self._format == "alpaca" else self._as_messages(row, column, "user")
        return [*self._history(row), *last]

    def _texts(self, row: Row) -> Content:
        """Read two whole texts. Their prompt may end in the middle of an answer, so it is no message for a template."""
        chosen, rejected = (self._text(row, column) for column in self._needed)
        prompt = os.path.commonprefix([chosen, rejected]).removesuffix(" ")  # noqa: RUF071
        blank = None if prompt.split()[1:] else "no column has a prompt, and the two texts do not begin with one"
        content = Content(row.location, text=chosen, blank=blank, remarks=row.remarks, learnt_from=len(prompt))
        other = dataclasses.replace(content, text=rejected)
        return dataclasses.replace(content, rejected=other, is_excluded=self._is_excluded(row))

    def _flaw(self, prompt: list[Message], *answers: list[Message]) -> str | None:
        """Say what keeps a pair from being learnt."""
        if any(answer[0]["role"] != "assistant" for answer in answers):
            return "the two conversations differ before an answer, or end without one"
        asked = [turn["content"].strip() for turn in prompt if turn["role"] == "user"]
        if not (asked and all(asked)):
            return "the prompt is empty"
        for column, answer in zip(self._needed, answers, strict=True):
            if not any(map(messages.is_supervised, answer)):
                return f"the column {self._name(column)!r} has no answer"
        return None


def _as_objects(value: Any) -> Any:
    """Return a cell that holds one or more messages as `messages.parse` takes it, and None for any other."""
    if isinstance(value, str):
        spelled = _SPELLED_MESSAGES.match(value)
        return spelled and (value if spelled[1] else f"[{value}]")
    value = [value] if isinstance(value, dict) else value
    return value if messages.is_list_of_objects(value) and value else None


def _continued(row: Row, prompt: list[Message], answer: list[Message]) -> list[Message]:
    """Join a prompt and an answer, unless the answer is the whole conversation already."""
    if answer[0]["role"] not in ("system", "user"):
        return [*prompt, *answer]
    system = [turn for turn in prompt[:1] if turn["role"] == "system" != answer[0]["role"]]
    said = "\n".join(turn["content"] for turn in (*system, *answer))
    if any(turn["content"].strip() not in said for turn in prompt):
        row.warn("chosen and rejected are whole conversations, and the model never sees the other prompt beside them.")
    return [*system, *answer]


def _unlearnt(turn: Message) -> Message:
    return turn | {"weight": 0} if turn["role"] == "assistant" else turn
