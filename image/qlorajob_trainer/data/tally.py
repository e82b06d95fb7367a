"""Counts the rows that each warning applies to, and words it with that count and the first of those rows."""

from collections import Counter

from qlorajob_trainer.data.rows import Remarks, listed

_MOST_WARNINGS = 24
_MOST_UNUSED_NAMES = 1000
_UNUSED = "unused"


class Tally:
    def __init__(self) -> None:
        self.rows = 0
        self.general: list[str] = []
        """Whole sentences that concern no particular row."""
        self._counts = Counter[str]()
        self._first: dict[str, str] = {}
        self._unused: set[str] = set()

    def add(self, location: str, remarks: Remarks) -> None:
        self.rows += 1
        if len(self._unused) < _MOST_UNUSED_NAMES:
            self._unused |= remarks.unused
        for warning in [*sorted(remarks.warnings), *[_UNUSED] * bool(remarks.unused)]:
            self._counts[warning] += 1
            self._first.setdefault(warning, location)

    def sentence(self, warning: str) -> str:
        start = f"In {self._counts[warning]:,} of {self.rows:,} rows (first: {self._first[warning]})"
        if warning != _UNUSED:
            return f"{start}, {warning}"
        names = listed(repr(name[:40]) for name in self._unused)
        advice = "Name what the model needs in spec.dataset.columns, and the rest in spec.dataset.ignore."
        return f"{start}, the model never sees what is in {names}. {advice}"

    def sentences(self) -> list[str]:
        """Return the warnings, with those that concern the most rows first."""
        found = [*(self.sentence(warning) for warning, _ in self._counts.most_common()), *self.general]
        more = len(found) - _MOST_WARNINGS
        return found if more <= 0 else [*found[:_MOST_WARNINGS], f"There are {more:,} more warnings about the data."]
