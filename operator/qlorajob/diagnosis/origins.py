"""Reads from a traceback's frames where an error came from: the library, the function, the user's line, the phase."""

from collections.abc import Sequence
from dataclasses import dataclass

from qlorajob_supervisor import stacks
from qlorajob_supervisor.protocol.records import RankSnapshot
from qlorajob_supervisor.stacks import GENERATED, STANDARD_LIBRARY, Frame


@dataclass(frozen=True)
class Origin:
    """Where an error came from. Python's own frames and generated code are passed over, as nobody can mend those."""

    raised_at: Frame | None = None
    library: str | None = None
    """The package of `raised_at`, or None if that is the user's own code."""
    caller: str | None = None
    """The nearest other package on the way there."""
    own_line: Frame | None = None
    """The user's innermost frame."""
    phase: str | None = None

    @property
    def is_users(self) -> bool:
        return self.raised_at is not None and self.library is None


def of(frames: Sequence[Frame]) -> Origin:
    owned = list(zip(frames, stacks.owners(frames), strict=True))
    written = [(frame, owner) for frame, owner in owned if owner not in (STANDARD_LIBRARY, GENERATED)]
    if written and written[-1][0].place.endswith("torch/nn/modules/module.py:__getattr__"):
        # It only reports that an attribute is missing, and so do the wrappers around it. Who asked says more.
        written = [(frame, owner) for frame, owner in written if frame.function != "__getattr__"]
    raised_at, library = written[-1] if written else (None, None)
    caller = next((owner for _, owner in reversed(written) if owner not in (None, library)), None)
    own_line = next((frame for frame, owner in reversed(owned) if owner is None), None)
    return Origin(raised_at, library, caller, own_line, (stacks.phase_of(frames) or (0, None))[1])


def of_rank(rank: RankSnapshot | None) -> Origin:
    """Return where a rank is stuck, or where it ended."""
    return of(frames_of(rank) if rank else [])


def frames_of(rank: RankSnapshot) -> list[Frame]:
    return [Frame(each.file, each.line, each.function) for each in rank.stack]
