"""Loads causes.toml and matches text against it."""

import functools
import itertools
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

from qlorajob_supervisor.stacks import Frame

Phrase = tuple[str, ...]
Signatures = Literal["says", "hints", "warns"]

_IGNORED_CHARACTERS = dict.fromkeys(map(ord, " \t\n'\"`\u2018\u2019\u201c\u201d"))
_LONGEST_GAP = 240


class Then(StrEnum):
    FAIL = "fail"
    RETRY = "retry"
    """Unless it comes again at the same step, which shows that it is the job's own."""
    RETRY_ALWAYS = "retry always"
    RETRY_ONCE = "retry once"
    RESUME = "resume"
    """Not counted against maxRetries."""
    WAIT = "wait"


class Depth(StrEnum):
    ROOT = "root"
    SHALLOW = "shallow"
    """Named only where no deeper cause shows."""
    SHARED = "shared"
    """A rank whose peer has died can report it too."""
    SYMPTOM = "symptom"


@dataclass(frozen=True)
class Cause:
    reason: str
    summary: str
    fix: str
    script_fix: str | None = None
    then: str = Then.FAIL
    depth: str = Depth.ROOT
    can_hang: bool = False
    says: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    warns: list[str] = field(default_factory=list)
    raised_in: list[str] = field(default_factory=list)


@functools.cache
def causes() -> dict[str, Cause]:
    entries = tomllib.loads(Path(__file__).with_name("causes.toml").read_text(encoding="utf-8"))
    return {reason: Cause(reason, **entry) for reason, entry in entries.items()}


def by_words(text: str, signatures: Signatures) -> Cause | None:
    """The first cause in the catalogue with a phrase in `text`."""
    normalised = _normalise(text)
    for phrase, cause in _phrases(signatures):
        if phrase[0] in normalised and _contains(normalised, phrase):
            return cause
    return None


def by_frames(frames: Iterable[Frame]) -> Cause | None:
    for frame in frames:
        place = f"{frame.file}:{frame.function}"
        for cause in causes().values():
            if any(fragment in place for fragment in cause.raised_in):
                return cause
    return None


def _normalise(text: str) -> str:
    """Without spaces, so that neither wrapping nor a library's missing space matters."""
    return text.lower().translate(_IGNORED_CHARACTERS)


@functools.cache
def _phrases(signatures: Signatures) -> list[tuple[Phrase, Cause]]:
    phrases = []
    for cause in causes().values():
        for signature in getattr(cause, signatures):
            pieces = re.split(r"<([^<>]*\|[^<>]*)>", _normalise(signature))
            choices = [piece.split("|") if index % 2 else [piece] for index, piece in enumerate(pieces)]
            phrases += [(tuple("".join(words).split("*")), cause) for words in itertools.product(*choices)]
    return phrases


def _contains(text: str, phrase: Phrase) -> bool:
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
