"""Parses one pod's log into its exceptions, error lines, exits, progress and supervisor's records."""

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from qlorajob.diagnosis import lines, records, skim
from qlorajob.diagnosis.exits import ExitReader
from qlorajob.diagnosis.incidents import Incident, IncidentKind, ProcessExit
from qlorajob.diagnosis.progress import ProgressReader
from qlorajob.diagnosis.tracebacks import TracebackAssembler
from qlorajob_supervisor.protocol import keywords
from qlorajob_supervisor.protocol.records import (
    MARK,
    ActiveRecord,
    CompleteRecord,
    ErrorRecord,
    ExcerptRecord,
    IdleRecord,
    ProgressRecord,
    Record,
    StopRecord,
)

_WARNING = re.compile(
    r"\[?[WI]\d{3,4} |\[[WI] |.{0,300}?(?:\w*Warning\b|\bWARNING\b|\bINFO\b|\bDEBUG\b|(?<!NCCL )\bWARN\b|[Rr]etrying)"
    r"|\s*warn(?:ings|ing)?\b"
)
_ERROR = re.compile(rf"\[?[EF]\d{{3,4}} |\[[EF] |.{{0,300}}?(?:{keywords.ERROR_PATTERN})")  # glog's level, or a keyword
# TensorFlow and protobuf print errors when transformers merely imports them.
_IMPORT_NOISE = re.compile(r"stream_executor|cuda_(?:platform|dnn|blas|fft)\.cc|'MessageFactory' object")
_STARTS_ENTRY = re.compile(r"\[?[EFWI]\d{3,4} |\[[EFWI] |\[?\d{4}-\d\d-\d\d|\S+:\d+:\d+ \[\d+\]|\{|qlorajob: ")
_OWN_RANK = re.compile(r"\bRank (\d{1,6})\]")
_LAUNCHER_TIME = re.compile(r"\[?(?:[EFWI]|\d{4}-)(\d\d)-?(\d\d) (\d\d):(\d\d):(\d\d)[.,](\d{1,6})")
_MESSAGE_LINES = 14
_KEPT_OF_EACH_KIND = 150
_R = TypeVar("_R", bound=Record)


@dataclass
class Log:
    """What one pod's log says, as far as it bears on the job's state."""

    incidents: list[Incident] = field(default_factory=list)
    exits: list[ProcessExit] = field(default_factory=list)
    launcher_killed_ranks: bool = False
    steps: int = 0
    """The number of signs of progress, to compare with an incident's `steps_before`."""
    divergence: list[str] = field(default_factory=list)
    """The lines that show a loss that is no longer a number."""
    records: dict[type[Record], Record] = field(default_factory=dict)
    """The last record of each kind. An idle record is there only while the pod is still idle."""
    last_lines: list[str] = field(default_factory=list)
    """The last few lines of plain output, which are the evidence when nothing else explains a failure."""

    def latest(self, kind: type[_R]) -> _R | None:
        """Return the last record of a kind, if the log has one."""
        record = self.records.get(kind)
        return record if isinstance(record, kind) else None


def read(chunks: Iterable[bytes]) -> Log:
    """Parse a UTF-8 log of any size, in bounded memory."""
    reader = _LogParser()
    for raw in skim.skim(chunks):
        if raw:
            for line in lines.normalise(raw):
                reader.take(line)
    return reader.finish()


class _LogParser:
    """Builds a `Log` from cleaned lines."""

    def __init__(self) -> None:
        self._latest: dict[type[Record], Record] = {}
        self._incidents: list[Incident] = []
        self._tracebacks: dict[int | None, TracebackAssembler] = collections.defaultdict(TracebackAssembler)
        self._open: dict[int | None, Incident] = {}
        self._exits = ExitReader()
        self._progress = ProgressReader()
        self._last_lines: collections.deque[str] = collections.deque(maxlen=4)
        self._untimed: list[Incident] = []
        self._time: float | None = None
        self._stopped = False

    def take(self, line: lines.LogLine) -> None:
        if line.text.startswith(MARK):
            if record := records.parse(line.text):
                self._take_record(record)
        elif line.bar_count:
            self._progress.take_bar(line.bar_count)
        elif line.text and not self._stopped:  # what follows a signal from outside is its consequence
            self._take_text(line.text, line.rank)

    def finish(self) -> Log:
        """Return the log, with repeated incidents removed and only the first and last of each kind kept."""
        chained = {id(incident.earlier) for incident in self._incidents}
        by_kind: dict[tuple[IncidentKind, bool], dict[object, Incident]] = collections.defaultdict(dict)
        for incident in self._incidents:
            # A wrapped CalledProcessError shows its signal only once its lines are joined.
            is_exit = len(incident.lines) > 1 and incident.type_name == "CalledProcessError"
            if is_exit and self._exits.take(" ".join(incident.lines), incident.rank, incident.time):
                continue
            if id(incident) not in chained:
                key = (incident.rank, incident.steps_before, incident.recorded, *incident.lines, *incident.frames[-1:])
                # Uncaught exceptions are counted apart, so that many caught ones cannot push out the fatal one.
                by_kind[incident.kind, incident.looks_uncaught and bool(incident.frames)].setdefault(key, incident)
        kept = set()
        for distinct in by_kind.values():
            ordered = [id(incident) for incident in distinct.values()]
            kept |= {*ordered[: _KEPT_OF_EACH_KIND // 3], *ordered[-_KEPT_OF_EACH_KIND:]}
        return Log(
            incidents=[incident for incident in self._incidents if id(incident) in kept],
            exits=self._exits.finish(),
            launcher_killed_ranks=self._exits.launcher_killed_ranks,
            steps=self._progress.steps,
            divergence=self._progress.divergence,
            records=self._latest,
            last_lines=list(self._last_lines),
        )

    def _take_text(self, text: str, rank: int | None) -> None:
        """Read a line of the job's own output as part of a traceback, a launcher's summary or a message."""
        stripped = text.strip()
        if _IMPORT_NOISE.search(stripped):
            return
        if not self._latest and (stamp := _LAUNCHER_TIME.match(stripped)):
            month, day, hour, minute, second = map(int, stamp.groups()[:5])
            self._note_time((((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second + float(f"0.{stamp[6]}"))
        part = self._tracebacks[rank].take(text, rank, self._progress.steps)
        if part is True:
            self._open.pop(rank, None)
        elif self._exits.take(stripped, rank, self._time) or "ChildFailedError" in stripped:
            self._open.pop(rank, None)
            self._stopped = "death signal" in stripped or "SignalException" in stripped
        elif isinstance(part, Incident):
            self._add(part, rank)
        else:
            self._take_loose_line(stripped, rank)

    def _take_loose_line(self, text: str, rank: int | None) -> None:
        """Read a line outside any traceback. It shows progress, continues an incident or starts a new one."""
        error, warning = _ERROR.match(text), _WARNING.match(text)
        # "[ERROR] ... UserWarning" is an error, and "[WARNING] ... RuntimeError" a warning: the first mark decides.
        is_warning = warning and (not error or warning.end() <= error.end() or "etrying" in text)
        kind = IncidentKind.WARNING if is_warning else IncidentKind.ERROR_LINE if error else IncidentKind.PLAIN_LINE
        if kind is not IncidentKind.ERROR_LINE and self._progress.take(text):
            self._open.clear()
            self._tracebacks[rank].interrupt()
            return
        self._last_lines.append(text)
        current = self._open.get(rank)
        if current and len(current.lines) < _MESSAGE_LINES and not _STARTS_ENTRY.match(text):
            wraps = kind is IncidentKind.PLAIN_LINE and current.kind is not IncidentKind.WARNING
            if wraps or (current.kind is IncidentKind.EXCEPTION and kind is IncidentKind.ERROR_LINE):
                current.lines.append(text)
                return
        named = _OWN_RANK.search(text)
        self._add(Incident(kind, [text], int(named[1]) if named and rank is None else rank, self._progress.steps), rank)

    def _add(self, incident: Incident, printed_by: int | None) -> None:
        self._incidents.append(incident)
        self._untimed.append(incident)
        self._open[printed_by] = incident

    def _note_time(self, time: float) -> None:
        """Give a time to the incidents that have none yet.

        An incident is dated by the next line that has a time of its own. A collector's timestamps are not used, so that
        a verdict does not depend on how a log was saved.
        """
        self._time = time
        for incident in self._untimed:
            incident.time = time
        self._untimed.clear()

    def _take_record(self, record: Record) -> None:
        self._open.clear()
        if record.time is not None and not record.repeated:
            self._note_time(record.time)
        if isinstance(record, ActiveRecord | ProgressRecord) and not record.repeated:
            self._latest.pop(IdleRecord, None)
            self._progress.steps += isinstance(record, ProgressRecord)
        if isinstance(record, ErrorRecord | ExcerptRecord):
            self._take_quotation(record)
        if isinstance(record, StopRecord):
            self._stopped = True
            earlier = self._latest.get(StopRecord)
            if isinstance(earlier, StopRecord) and earlier.why == "signal":
                return
        if not (isinstance(record, CompleteRecord) and CompleteRecord in self._latest):  # a repeat may be shortened
            self._latest[type(record)] = record

    def _take_quotation(self, record: ErrorRecord | ExcerptRecord) -> None:
        """Parse the lines that a record quotes, unless they came after the pod was told to stop."""
        stop = self._latest.get(StopRecord)
        if stop and (record.time or 0) > (stop.time or 0):
            return
        quoted = _LogParser()
        for text in record.lines:
            for line in lines.normalise(text.replace(MARK, "")):
                quoted.take(line if isinstance(record, ExcerptRecord) else line._replace(rank=None))
        found = quoted.finish().incidents
        if isinstance(record, ErrorRecord):
            found = [incident for incident in found if incident.kind is IncidentKind.EXCEPTION][-1:]
            found = found or [Incident(IncidentKind.EXCEPTION, record.lines[-1:] or [""], record.rank, 0)]
            found[0].rank, found[0].recorded, found[0].declared_reason = record.rank, True, record.reason
        for incident in found:
            incident.steps_before, incident.time = self._progress.steps, record.time
        self._incidents = self._incidents + found if isinstance(record, ErrorRecord) else found + self._incidents
