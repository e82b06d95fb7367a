"""Loads the rules of rules.toml, which name a cause from an exception's structure."""

import functools
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from qlorajob.diagnosis.anatomy import Anatomy

_NEAR_FRAMES = 4


@dataclass(frozen=True)
class Inference:
    """One entry of rules.toml, whose header explains the fields. A condition that is left out always holds."""

    reason: str
    by: str | None = None
    manner: list[str] = field(default_factory=list)
    phase: list[str] = field(default_factory=list)
    type: list[str] = field(default_factory=list)
    raised_in: list[str] = field(default_factory=list)
    near: list[str] = field(default_factory=list)
    through: list[str] = field(default_factory=list)
    about: list[str] = field(default_factory=list)
    names_a_setting: bool = False
    has_counterpart: bool = False
    overrules_phrases: bool = False

    def holds_for(self, error: Anatomy) -> bool:
        origin = error.origin
        return (
            self.by in (None, "user" if origin.is_users else "library")
            and (not self.manner or error.manner in self.manner)
            and (not self.phase or (origin.phase or "none") in self.phase)
            and (error.names_a_setting or not self.names_a_setting)
            and (error.has_counterpart or not self.has_counterpart)
            and _mentions([error.type_name], self.type)
            and _mentions([origin.raised_at.place] if origin.raised_at else [], self.raised_in)
            and _mentions(error.places[-_NEAR_FRAMES:], self.near)
            and _mentions(error.places, self.through)
            and all(_mentions([error.words], _spelt_out(group)) for group in self.about)
        )


@functools.cache
def inferences() -> list[Inference]:
    entries = tomllib.loads(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))
    return [Inference(**entry) for entry in entries["rule"]]


def first_for(error: Anatomy) -> Inference | None:
    return next((rule for rule in inferences() if rule.holds_for(error)), None)


def _mentions(texts: list[str], fragments: list[str]) -> bool:
    return not fragments or any(fragment in text for fragment in fragments for text in texts)


def _spelt_out(group: str) -> list[str]:
    """Turn "shape*|at dim" into fragments that match whole words, or with a * their beginnings."""
    return [f" {choice.strip()} ".replace("* ", "") for choice in group.split("|")]
