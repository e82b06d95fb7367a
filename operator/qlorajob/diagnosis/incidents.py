"""The things in a log that could be a failure's cause, before any is matched against the catalogue."""

from dataclasses import dataclass, field
from enum import Enum, auto

from qlorajob_supervisor.stacks import Frame


class IncidentKind(Enum):
    EXCEPTION = auto()
    ERROR_LINE = auto()
    """Marked as an error by whatever printed it: C++, NCCL, the kernel, a logger."""
    PLAIN_LINE = auto()
    WARNING = auto()


@dataclass
class Incident:
    kind: IncidentKind
    lines: list[str]
    rank: int | None
    steps_before: int
    """How many signs of progress came earlier in the log. Any later one means that the run went on."""
    frames: list[Frame] = field(default_factory=list)
    earlier: "Incident | None" = None
    """The exception before this one in its chain."""
    caused_by_earlier: bool = False
    recorded: bool = False
    """The supervisor saw it end its rank."""
    declared_reason: str | None = None
    time: float | None = None

    @property
    def type_name(self) -> str:
        return self.lines[0].partition(":")[0].rpartition(".")[2]

    @property
    def looks_uncaught(self) -> bool:
        """An exception that ends a process has come through its main module. torch puts a rank only before those."""
        if self.kind is not IncidentKind.EXCEPTION:
            return False
        if self.recorded or not self.frames:
            return True
        first = self.frames[0]
        is_main = first.function == "<module>" and ("-packages/" not in first.file or "main" in first.file)
        return is_main or "runpy" in first.file or self.rank is not None

    def chain(self) -> list["Incident"]:
        """This exception, then those before it."""
        links = [self]
        while links[-1].earlier and len(links) < 8:
            links.append(links[-1].earlier)
        return links


@dataclass(frozen=True)
class ProcessExit:
    """A launcher's or a shell's word that a process ended badly."""

    code: int
    """Negative for a signal."""
    line: str
    rank: int | None = None
    first: bool = True
    """False for those that a launcher lists beside the first failure, which it may have killed itself."""
    time: float | None = None
