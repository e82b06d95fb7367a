"""Defines a suspect: one possible cause of a failure, with the strength of its evidence."""

from dataclasses import dataclass, field
from enum import IntEnum, auto

from qlorajob.diagnosis import catalogue
from qlorajob.diagnosis.catalogue import Cause
from qlorajob.diagnosis.origins import Origin


class Weight(IntEnum):
    """The strength of a suspect's evidence, from the strongest to the weakest."""

    KUBELET_FACT = auto()
    FATAL_CAUSE = auto()
    OWN_EXCEPTION = auto()
    TAKEN_AWAY = auto()
    KILLED = auto()
    """A SIGKILL whose cause the cgroup has settled. Nothing that was printed before it can explain it."""
    PRINTED_CAUSE = auto()
    SHALLOW_CAUSE = auto()
    FATAL_SIGNAL = auto()
    UNKNOWN_EXCEPTION = auto()
    TERMINATED = auto()
    DESERTION = auto()
    SHARED_CAUSE = auto()
    MENTION = auto()
    SILENT_EXIT = auto()
    SYMPTOM = auto()
    LATE_TERMINATION = auto()
    BARE_EXIT = auto()


@dataclass(frozen=True)
class Suspect:
    """One possible cause of a failure, with where and when it showed and the evidence for it."""

    reason: str
    weight: Weight
    rank: int | None = None
    time: float | None = None
    detail: str | None = None
    """A more exact account than the catalogue's summary, which it replaces in the message."""
    evidence: list[str] = field(default_factory=list)
    refused_fields: list[str] | None = None
    """Set when a trainer of plan version 1 has refused a newer plan: the fields that its error names."""
    case: Cause | None = None
    """The special case of the reason that it is, if it is one."""
    origin: Origin = field(default_factory=Origin)
    quoted: str | None = None
    """The first line of its exception."""
    counterpart: str | None = None
    """The package that lacks what the exception asked for."""

    @property
    def cause(self) -> Cause:
        return self.case or catalogue.causes()[self.reason]
