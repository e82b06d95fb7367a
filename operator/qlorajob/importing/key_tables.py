"""Gives each key that no translator has read the fate that the tables name, or else calls it unknown.

A table has groups named `refused`, `result`, `speed` and `idle`, each with a reason and its keys. A key has no effect
while it is empty, false or 0, unless `neutral` lists its values that have none.
"""

import contextlib
import functools
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import Any

from qlorajob.importing.ledger import Fate
from qlorajob.importing.section import EMPTY, Section, as_flag, as_number, is_empty

_UNKNOWN = "The importer knows no such key. Look for a misspelling, or for a plug-in that reads it."


@dataclass(frozen=True)
class KeyTable:
    """The fate and the reason of each key that a job has no field for."""

    fates: dict[str, tuple[Fate, str]]
    neutral: dict[str, list[Any]]

    def settle_rest(self, config: Section) -> None:
        for section in config.walk():
            for key, value in section.values.items():
                if section.path + key not in config.ledger.entries:
                    section.settle(key, *self._fate(section.kind + key, value))

    def _fate(self, key: str, value: object) -> tuple[Fate, str]:
        if key not in self.fates:
            return Fate.UNKNOWN, _UNKNOWN
        is_a_choice = value == "none" and key in self.neutral  # as in train_on_eos
        if (is_empty(value) and not is_a_choice) or _plain(value) in self.neutral.get(key, [False]):
            return Fate.IDLE, EMPTY
        return self.fates[key]


@functools.cache
def load(tool: str) -> KeyTable:
    """Return the table in the tool's package, over the one that all tools share."""
    table = KeyTable({}, {})
    for path in ("keys.toml", f"{tool}/keys.toml"):
        groups = tomllib.loads(resources.files("qlorajob.importing").joinpath(path).read_text("utf-8"))
        table.neutral.update(groups.pop("neutral"))
        for name, listed in groups.items():
            for group in listed:
                table.fates.update(dict.fromkeys(group["keys"].split(), (Fate[name.upper()], group["why"])))
    return table


def _plain(value: object) -> object:
    """Read a number or a flag that is written as text."""
    for convert in (as_number, as_flag):
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
            return convert(value)
    return value
