"""Loads the known causes from causes.toml, and matches error messages against them."""

import dataclasses
import functools
import itertools
import re
import tomllib
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

Phrase = tuple[str, ...]
Signatures = Literal["says", "hints", "warns"]

_IGNORED_CHARACTERS = dict.fromkeys(map(ord, " \t\n'\"`\u2018\u2019\u201c\u201d"))
_LONGEST_GAP = 240


class Then(StrEnum):
    """What the operator does after an attempt has failed for a cause."""

    FAIL = "fail"
    RETRY = "retry"
    """Retry, unless the cause comes again at the same step, which shows that the job itself is at fault."""
    RETRY_ALWAYS = "retry always"
    RETRY_ONCE = "retry once"
    RESUME = "resume"
    """Start another attempt, without counting it against `maxRetries`."""
    WAIT = "wait"
    """Keep waiting for the pods to start, until the start timeout."""


class Depth(StrEnum):
    """How likely a cause is to be the root of a failure, and not the effect of another."""

    ROOT = "root"
    SHALLOW = "shallow"
    """It is named only where no deeper cause shows."""
    SHARED = "shared"
    """It can be a root cause, but a rank whose peer has died reports it too."""
    SYMPTOM = "symptom"
    """It follows from another rank's failure, so it is named only where no pod shows a cause."""


@dataclass(frozen=True)
class Cause:
    """One entry of causes.toml, whose header explains the fields."""

    reason: str
    summary: str
    fix: str
    script_fix: str | None = None
    log_fix: str | None = None
    then: str = Then.FAIL
    depth: str = Depth.ROOT
    can_hang: bool = False
    says: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    warns: list[str] = field(default_factory=list)
    cases: dict[str, "Cause"] = field(default_factory=dict)


@functools.cache
def causes() -> dict[str, Cause]:
    """Return every known cause by its reason, in the order of causes.toml."""
    entries = tomllib.loads(Path(__file__).with_name("causes.toml").read_text(encoding="utf-8"))
    return {reason: _cause(reason, entry) for reason, entry in entries.items()}


def case(reason: str, name: str) -> Cause:
    """Return one of a cause's special cases."""
    return causes()[reason].cases[name]


def _cause(reason: str, entry: dict[str, Any]) -> Cause:
    """Build a cause. Its cases inherit how it is handled, and its fixes unless they have their own."""
    handling = {key: entry[key] for key in ("then", "depth", "can_hang") if key in entry}
    fixes = {key: text for key, text in entry.items() if key.endswith("fix")}
    cases = {
        name: Cause(reason, **handling | ({} if "fix" in own else fixes) | own)
        for name, own in entry.get("cases", {}).items()
    }
    return dataclasses.replace(Cause(reason, **entry), cases=cases)


def by_words(text: str, signatures: Signatures) -> Cause | None:
    """Return the first cause that has a phrase of the given kind in `text`."""
    normalised = _normalise(text)
    for phrase, cause in _phrases(signatures):
        if phrase[0] in normalised and _contains(normalised, phrase):
            return cause
    return None


def _normalise(text: str) -> str:
    """Remove case, spaces and quotes, so that neither line wrapping nor a library's missing space prevents a match."""
    return text.lower().translate(_IGNORED_CHARACTERS)


@functools.cache
def _phrases(signatures: Signatures) -> list[tuple[Phrase, Cause]]:
    """Expand the choices in each signature, and split each result at its gaps."""
    phrases = []
    for cause in (each for general in causes().values() for each in (*general.cases.values(), general)):
        for signature in getattr(cause, signatures):
            pieces = re.split(r"<([^<>]*\|[^<>]*)>", _normalise(signature))
            choices = [piece.split("|") if index % 2 else [piece] for index, piece in enumerate(pieces)]
            phrases += [(tuple("".join(words).split("*")), cause) for words in itertools.product(*choices)]
    return phrases


def _contains(text: str, phrase: Phrase) -> bool:
    """Return whether the parts of a phrase occur in order, with only short gaps between them."""
    start = -1
    while (start := text.find(phrase[0], start + 1)) >= 0:
        end = start + len(phrase[0])
        for part in phrase[1:]:
            at = text.find(part, end, end + _LONGEST_GAP + len(part))
            if at < 0:
                break
            end = at + len(part)
        else:
            return True
    return False
