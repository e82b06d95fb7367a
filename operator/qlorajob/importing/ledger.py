"""Records what becomes of each key of a config, so that none is dropped in silence."""

import re
from dataclasses import dataclass, field
from enum import IntEnum

from qlorajob.diagnosis.redaction import clean

_LONGEST_NOTE = 2000
_SHORT_WORD = re.compile(r"[\w.:%+\[\]-]{1,32}")


class Fate(IntEnum):
    """What becomes of a key, from the least to the most that the user must know."""

    CARRIED = 0
    IDLE = 1
    """It is left behind, and that changes nothing."""
    SPEED = 2
    """It is left behind, and that changes only speed, memory, logging or which files are kept."""
    UNKNOWN = 3
    RESULT = 4
    """It is left behind, wholly or in part, and that changes the trained model."""
    REFUSED = 5


@dataclass(frozen=True)
class Entry:
    """A key's fate, with the reason."""

    fate: Fate
    why: str = ""
    value: object = None


@dataclass
class Ledger:
    """The fate of each key by its path, such as `datasets[0].split`, and what the user should check."""

    entries: dict[str, Entry] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)

    def record(self, path: str, entry: Entry) -> None:
        """Give a key its fate. Of two the graver holds, and two alike keep both reasons."""
        known = self.entries.setdefault(path, entry)
        if entry.fate > known.fate:
            self.entries[path] = entry
        elif entry.fate == known.fate >= Fate.RESULT and entry.why not in known.why:
            self.entries[path] = Entry(entry.fate, f"{known.why} {entry.why}", entry.value)

    def check(self, sentence: str) -> None:
        if sentence not in self.checks:
            self.checks.append(sentence)

    def keys(self, fate: Fate) -> list[str]:
        return [path for path, entry in self.entries.items() if entry.fate == fate]

    def refusals(self) -> list[str]:
        return self._lines(Fate.REFUSED)

    def notes(self) -> dict[str, list[str]]:
        """Return the notes under their headings, the gravest first. Each is one printable line with no secret."""
        groups = {
            "Changes the result": self._lines(Fate.RESULT),
            "Unknown, and so may change the result": self._lines(Fate.UNKNOWN),
            "Check": [clean(sentence, _LONGEST_NOTE) for sentence in self.checks],
            "Changes only speed, memory or logging": self._lines(Fate.SPEED),
            "Changes nothing": self._lines(Fate.IDLE),
        }
        return {heading: lines for heading, lines in groups.items() if lines}

    def _lines(self, fate: Fate) -> list[str]:
        """Write one line for all keys that share a reason."""
        by_reason: dict[str, list[str]] = {}
        for path in self.keys(fate):
            entry = self.entries[path]
            by_reason.setdefault(entry.why, []).append(clean(path, 200) + _shown(entry))
        return [f"{', '.join(keys)}: {clean(why, _LONGEST_NOTE)}" for why, keys in by_reason.items()]


def _shown(entry: Entry) -> str:
    """Show a value only where it helps, and only if it is too short to be a token."""
    text = str(entry.value).lower() if isinstance(entry.value, bool) else str(entry.value)
    is_shown = entry.fate >= Fate.RESULT and isinstance(entry.value, str | int | float) and _SHORT_WORD.fullmatch(text)
    return f" = {clean(text, 40)}" if is_shown else ""
