"""Reads typed values from a mapping of a config, and enters each key that is read in the ledger."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from qlorajob.importing.ledger import Entry, Fate, Ledger

T = TypeVar("T")

EMPTY = "The value is empty, off or the default."
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def is_empty(value: object) -> bool:
    """Say whether a value stands for no value, as `None` does in a config that Python has printed."""
    return value in (None, [], {}) or (isinstance(value, str) and value.strip().lower() in ("", "none", "null"))


def as_number(value: Any) -> float:
    """Read a number, also from text, which is what YAML makes of 1e-4."""
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return int(number) if number.is_integer() else number


def as_flag(value: object) -> bool:
    return _TRUTH[str(value).strip().lower()]


def _as_count(value: object) -> int:
    if not isinstance(number := as_number(value), int) or number < 0:
        raise ValueError
    return number


def _as_text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise TypeError
    return str(value)


def _as_texts(value: object) -> list[str]:
    return [_as_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def _as_names(value: object) -> list[str]:
    return [name.strip() for text in _as_texts(value) for name in text.split(",") if name.strip()]


class Section:
    """A mapping of a config. Reading a key marks it as carried, so read only what goes into the job.

    A reader takes a key's spellings, the one that wins first. It returns None if none of them has a value.
    """

    def __init__(self, values: Mapping[str, Any], ledger: Ledger, path: str = "", kind: str = "") -> None:
        """`path` begins its keys' names in the notes, and `kind` begins them in the tables."""
        self.values, self.ledger, self.path, self.kind = values, ledger, path, kind
        self._children: dict[str, list[Section]] = {}

    def number(self, *keys: str) -> float | None:
        return self._read(keys, as_number, "a number")

    def count(self, *keys: str) -> int | None:
        return self._read(keys, _as_count, "a whole number that is not negative")

    def flag(self, *keys: str) -> bool | None:
        return self._read(keys, as_flag, "true or false")

    def text(self, *keys: str) -> str | None:
        return self._read(keys, _as_text, "text")

    def word(self, *keys: str) -> str | None:
        """Read one of a tool's choices, in any letter case."""
        return self._read(keys, lambda value: _as_text(value).strip().lower(), "a word")

    def texts(self, *keys: str) -> list[str]:
        """Read a list of texts, or a single one."""
        return self._read(keys, _as_texts, "text or a list of texts") or []

    def names(self, *keys: str) -> list[str]:
        """Read a list of names, which may be one text with commas."""
        return self._read(keys, _as_names, "a list of names") or []

    def mapping(self, key: str) -> dict[str, Any] | None:
        """Read a mapping that is carried whole."""
        return self._read((key,), lambda value: {**value}, "a mapping")

    def has(self, key: str) -> bool:
        return not is_empty(self.values.get(key))

    def is_on(self, key: str) -> bool:
        return self.has(key) and self.values[key] is not False

    def spelling(self, *keys: str) -> str:
        """Return the spelling that a reader takes."""
        return next(filter(self.has, keys), keys[0])

    def child(self, key: str, kind: str | None = None) -> "Section":
        """Open a nested mapping, whose keys then each need a fate of their own."""
        if key not in self._children:
            self.adopt(key, self.mapping(key) or {}, kind or f"{self.kind}{key}.")
        return self._children[key][0]

    def children(self, key: str, kind: str) -> list["Section"]:
        """Open a list of mappings, or a single one."""

        def as_mappings(value: Any) -> list[dict[str, Any]]:
            return [{**item} for item in (value if isinstance(value, list) else [value])]

        items = self._read((key,), as_mappings, "a list of mappings") or []
        return [self.adopt(f"{key}[{index}]", item, kind) for index, item in enumerate(items)]

    def adopt(self, name: str, values: Mapping[str, Any], kind: str) -> "Section":
        """Open a mapping as a part of this one, such as the content of a file that a key names."""
        section = Section(values, self.ledger, f"{self.path}{name}.", kind)
        self._children.setdefault(name, []).append(section)
        return section

    def walk(self) -> Iterator["Section"]:
        """Yield this section, and all that have been opened below it."""
        yield self
        for sections in self._children.values():
            for section in sections:
                yield from section.walk()

    def settle(self, key: str, fate: Fate, why: str = "") -> None:
        """Give a key its fate. The key may be absent, where the tool's default is what the note is about."""
        self.ledger.record(self.path + key, Entry(fate, why, self.values.get(key)))

    def changes(self, key: str, why: str) -> None:
        self.settle(key, Fate.RESULT, why)

    def refuse(self, key: str, why: str) -> None:
        self.settle(key, Fate.REFUSED, why)

    def leave(self, *keys: str, why: str, fate: Fate = Fate.IDLE) -> None:
        """Leave behind those of the keys that the config has."""
        for key in keys:
            if key in self.values:
                self.settle(key, *((fate, why) if self.has(key) else (Fate.IDLE, EMPTY)))

    def _read(self, keys: tuple[str, ...], convert: Callable[[Any], T], expected: str) -> T | None:
        key = self.spelling(*keys)
        self.leave(*(other for other in keys if other != key or not self.has(key)), why=f"{key} overrules it.")
        if not self.has(key):
            return None
        try:
            value = convert(self.values[key])
        except (ValueError, TypeError, KeyError, OverflowError):
            if self.values[key] is False:  # users turn any setting off in this way
                self.settle(key, Fate.IDLE, EMPTY)
            else:
                self.refuse(key, f"The value must be {expected}.")
            return None
        self.settle(key, Fate.CARRIED)
        return value
