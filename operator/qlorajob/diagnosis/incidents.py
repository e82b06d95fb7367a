"""Defines the things in a log that could explain a failure, before they are matched against the catalogue."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from qlorajob_supervisor.stacks import Frame

_FATAL = re.compile(r"\[?F\d{3,4} |\[F |.{0,120}?(?:\bFATAL\b|\bCRITICAL\b|panicked at)|\S*: fatal error")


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
    implied_rank: int | None = None
    """The rank that it most likely belongs to, in a log that merges several sources, if it has no prefix of its own."""
    counterpart: str | None = None
    """The package that lacks what the exception asked for, if the supervisor could tell."""
    source_line: str = ""
    """The code that its last frame shows."""
    time: float | None = None

    @property
    def told(self) -> list[str]:
        """Its lines. An assertion without a message has only its condition to tell."""
        is_bare = self.lines[0].rstrip(": ") == "AssertionError" and self.source_line
        return [f"AssertionError: {self.source_line}"] if is_bare else self.lines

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

    @property
    def is_marked_fatal(self) -> bool:
        """Whether this is a line with which a program says that it gives up."""
        return self.kind is IncidentKind.ERROR_LINE and bool(_FATAL.match(self.lines[0]))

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
