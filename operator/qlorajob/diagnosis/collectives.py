"""Compares what the ranks' flight recorders say, to find the rank that broke step with the others."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass

from qlorajob.diagnosis import origins
from qlorajob_supervisor.protocol.records import Collective, RankSnapshot

# The ranks of any other collective may pass tensors of different sizes.
_OF_ONE_SIZE = ("all_reduce", "broadcast")


@dataclass(frozen=True)
class Breach:
    """A rank that has not entered the collective that `witness` is in, or has entered another."""

    culprit: RankSnapshot
    witness: RankSnapshot
    account: str
    entered_another: bool


def breach(ranks: Sequence[RankSnapshot]) -> Breach | None:
    """Return the breach that keeps the ranks waiting, or None if their recorders agree."""
    known = [(rank, rank.collective) for rank in ranks if rank.collective]
    awaited = min((entry.number for _, entry in known if not entry.finished), default=None)
    if awaited is None:
        return None
    inside = [(rank, entry) for rank, entry in known if entry.number == awaited]
    company = collections.Counter(_call(entry) for _, entry in inside)
    # The odd one out is in the minority, has left its routine, or is further along for having skipped something.
    inside.sort(key=lambda p: (company[_call(p[1])], p[1].is_routine, -p[0].steps, -_line(p[0]), p[0].rank))
    (odd, entered), (witness, expected) = inside[0], inside[-1]
    if behind := [rank for rank, entry in known if entry.number < awaited]:
        culprit = min(behind, key=lambda rank: (rank.waiting, rank.rank))
        return Breach(culprit, witness, f"never entered {described(expected)}, where rank {witness.rank} waits", False)
    if _call(entered) == _call(expected):
        return None
    calls = [_call(entry) if entered.name == expected.name else entry.name for entry in (entered, expected)]
    account = f"entered {calls[0]} as collective {awaited}, where rank {witness.rank} entered {calls[1]}"
    return Breach(odd, witness, account, True)


def described(collective: Collective) -> str:
    return f"collective {collective.number} ({collective.name})"


def _call(collective: Collective) -> str:
    return f"{collective.name} of {collective.sizes}" if collective.name in _OF_ONE_SIZE else collective.name


def _line(rank: RankSnapshot) -> int:
    own = origins.of_rank(rank).own_line
    return own.line if own else 0
