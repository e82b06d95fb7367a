"""Collects what the logs know around a failure: the libraries' versions, and the rank's step, rows and GPU."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis.log import Log
from qlorajob.diagnosis.suspect import Suspect
from qlorajob_supervisor import phases
from qlorajob_supervisor.protocol.records import LibrariesRecord, Position, ProgressRecord, UnmetRequirement

_NAMED_MODULE = re.compile(r"(?:from|module|named) '(\w+)")
_BEFORE_ANY_STEP = ("import", "arguments", "rendezvous", "loading", "resuming")
_OF_AN_INTERFACE = ("AttributeError", "NameError", "TypeError")
_MOST_UNMET = 3


@dataclass(frozen=True)
class Circumstances:
    phase: str | None = None
    step: int | None = None
    position: Position | None = None
    gpu: str | None = None
    libraries: LibrariesRecord = field(default_factory=LibrariesRecord)

    def named(self, package: str) -> str:
        """Return a package's name, with its version if that is known."""
        return f"{package} {self.libraries.versions.get(package.lower(), '')}".strip()


@dataclass(frozen=True)
class Mismatch:
    packages: list[str]
    broken_requirements: list[str]
    """A sentence for each unmet requirement of those packages, or on them."""
    is_a_guess: bool = False
    """True if the error does not show the second package, which only calls the first or is at odds with it."""


def of(suspect: Suspect, log: Log, all_logs: Sequence[Log]) -> Circumstances:
    """`log` is the one that showed the suspect. All pods have one image, so any log's list of libraries serves."""
    state = log.state_of(suspect.rank)
    position, phase = state.position if state else None, suspect.origin.phase
    if position and (position.phase != phases.TRAINING or phase not in phases.IN_A_STEP):
        phase = position.phase
    progress = log.latest(ProgressRecord)
    done = state.steps if state else progress.step if progress else log.last_step
    step = None
    if position:
        step = position.step
    elif done is not None and phase not in _BEFORE_ANY_STEP and (done or phase in phases.IN_A_STEP):
        phase = phase or phases.TRAINING
        step = done + (phase not in ("evaluation", "saving"))
    libraries = next(filter(None, (each.latest(LibrariesRecord) for each in (log, *all_logs))), LibrariesRecord())
    return Circumstances(phase, step, position, state.gpu if state else None, libraries)


def mismatch(suspect: Suspect, known: Circumstances) -> Mismatch:
    """Return the packages on both sides of a `DependencyMismatch`, as far as they can be told."""
    if suspect.reason != Reason.DEPENDENCY_MISMATCH:
        return Mismatch([], [])
    origin, quoted = suspect.origin, suspect.quoted or ""
    named = _NAMED_MODULE.search(quoted)
    sides = list(dict.fromkeys(filter(None, [origin.library, suspect.counterpart, named and named[1]])))
    unmet = [each for each in known.libraries.unmet if {each.package, each.needs} & set(sides)]
    unmet.sort(key=lambda each: not {each.package, each.needs} <= {*sides, origin.caller})
    broken = [_broken(each, known) for each in unmet[:_MOST_UNMET]]
    if len(sides) == 1 and origin.library and quoted.startswith(_OF_AN_INTERFACE):
        guess = [unmet[0].package, unmet[0].needs] if unmet else [*sides, *filter(None, [origin.caller])]
        return Mismatch(guess, broken, is_a_guess=True)
    return Mismatch(sides[:2], broken)


def _broken(unmet: UnmetRequirement, known: Circumstances) -> str:
    installed = known.libraries.versions.get(unmet.needs)
    found = f"{installed} is installed" if installed else "it is not installed"
    return f"{known.named(unmet.package)} requires {unmet.needs}{unmet.specifier}, and {found}"
