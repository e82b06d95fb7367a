"""Defines the things in a log that could explain a failure, before they are matched against the catalogue."""

from dataclasses import dataclass, field
from enum import Enum, auto

from qlorajob_supervisor.stacks import Frame


class IncidentKind(Enum):
    """How an incident appeared in the log."""

    EXCEPTION = auto()
    ERROR_LINE = auto()
    """A line that was marked as an error by whatever printed it, such as C++ code, NCCL, the kernel or a logger."""
    PLAIN_LINE = auto()
    WARNING = auto()


@dataclass
class Incident:
    """An exception or a message in a log, with the lines that belong to it."""

    kind: IncidentKind
    lines: list[str]
    rank: int | None
    steps_before: int
    """The number of signs of progress earlier in the log. Any later sign means that the run went on."""
    frames: list[Frame] = field(default_factory=list)
    earlier: "Incident | None" = None
    """The exception before this one in its chain."""
    caused_by_earlier: bool = False
    """True if it was raised from `earlier`, and false if it only happened while that was being handled."""
    recorded: bool = False
    """True if the supervisor saw this exception end its rank."""
    declared_reason: str | None = None
    """The reason that the code gave when it raised the exception."""
    time: float | None = None

    @property
    def type_name(self) -> str:
        """The exception's class name, without its module."""
        return self.lines[0].partition(":")[0].rpartition(".")[2]

    @property
    def looks_uncaught(self) -> bool:
        """Whether this seems to be an exception that ended a process.

        Such an exception has come through the main module, and torch prefixes only such exceptions with a rank.
        """
        if self.kind is not IncidentKind.EXCEPTION:
            return False
        if self.recorded or not self.frames:
            return True
        first = self.frames[0]
        is_main = first.function == "<module>" and ("-packages/" not in first.file or "main" in first.file)
        return is_main or "runpy" in first.file or self.rank is not None

    def chain(self) -> list["Incident"]:
        """Return this exception, followed by the earlier ones of its chain."""
        links = [self]
        while links[-1].earlier and len(links) < 8:
            links.append(links[-1].earlier)
        return links


@dataclass(frozen=True)
class ProcessExit:
    """A launcher's or a shell's report that a process failed."""

    code: int
    """The exit code, or the negative of a signal's number."""
    line: str
    rank: int | None = None
    first: bool = True
    """False for an exit that a launcher lists beside the first failure. The launcher may have killed that process."""
    time: float | None = None
