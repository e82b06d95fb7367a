"""One pod's log as structure: exceptions, error lines, exits, progress and the supervisor's records."""

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from qlorajob.diagnosis import lines, records, skim
from qlorajob.diagnosis.exits import ExitReader
from qlorajob.diagnosis.incidents import Exit, Incident, Kind
from qlorajob.diagnosis.progress import ProgressReader
from qlorajob.diagnosis.records import Record
from qlorajob.diagnosis.tracebacks import Assembler
from qlorajob_supervisor.protocol.records import MARK

_WARNING = re.compile(
    r"\[?[WI]\d{3,4} |\[[WI] |.{0,300}?(?:\w*Warning\b|\bWARNING\b|\bINFO\b|\bDEBUG\b|(?<!NCCL )\bWARN\b|[Rr]etrying)"
    r"|\s*warn(?:ings|ing)?\b"
)
_ERROR = re.compile(
    r"\[?[EF]\d{3,4} |\[[EF] |what\(\):|terminate called|Last error:"
    r"|.{0,300}?(?:NCCL WARN|NVRM|\b(?:ERROR|FATAL|CRITICAL)\b|Assertion .{1,300} failed"
    r"|(?:Error|Exception)\b|\berror:)"
)
# TensorFlow and protobuf print errors when transformers merely imports them.
_IMPORT_NOISE = re.compile(r"stream_executor|cuda_(?:platform|dnn|blas|fft)\.cc|'MessageFactory' object")
_STARTS_ENTRY = re.compile(r"\[?[EFWI]\d{3,4} |\[[EFWI] |\[?\d{4}-\d\d-\d\d|\S+:\d+:\d+ \[\d+\]|\{|qlorajob: ")
_OWN_RANK = re.compile(r"\bRank (\d{1,6})\]")
_LAUNCHER_TIME = re.compile(r"\[?(?:[EFWI]|\d{4}-)(\d\d)-?(\d\d) (\d\d):(\d\d):(\d\d)[.,](\d{1,6})")
_MESSAGE_LINES = 14
_KEPT_OF_EACH_KIND = 150


@dataclass
class Log:
    incidents: list[Incident] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    launcher_killed_ranks: bool = False
    steps: int = 0
    """Signs of progress, to compare with an incident's `steps_before`."""
    divergence: list[str] = field(default_factory=list)
    latest: dict[str, Record] = field(default_factory=dict)
    """The last record of each kind. `idle` is there only while the pod still is."""
    last_lines: list[str] = field(default_factory=list)


def read(chunks: Iterable[bytes]) -> Log:
    reader = _Reader()
    for raw in skim.skim(chunks):
        if raw:
            for line in lines.normalise(raw):
                reader.take(line)
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._latest: dict[str, Record] = {}
        self._incidents: list[Incident] = []
        self._tracebacks: dict[int | None, Assembler] = collections.defaultdict(Assembler)
        self._open: dict[int | None, Incident] = {}
        self._exits = ExitReader()
        self._progress = ProgressReader()
        self._last_lines: collections.deque[str] = collections.deque(maxlen=4)
        self._untimed: list[Incident] = []
        self._time: float | None = None
        self._stopped = False

    def take(self, line: lines.Line) -> None:
        if line.text.startswith(MARK):
            if record := records.parse(line.text):
                self._take_record(record)
        elif line.bar_count:
            self._progress.take_bar(line.bar_count)
        elif line.text and not self._stopped:  # what follows a signal from outside is its consequence
            self._take_text(line.text, line.rank)

    def finish(self) -> Log:
        chained = {id(incident.earlier) for incident in self._incidents}
        by_kind: dict[tuple[Kind, bool], dict[object, Incident]] = collections.defaultdict(dict)
        for incident in self._incidents:
            # A wrapped CalledProcessError shows its signal only once its lines are joined.
            is_exit = len(incident.lines) > 1 and incident.type_name == "CalledProcessError"
            if is_exit and self._exits.take(" ".join(incident.lines), incident.rank, incident.time):
                continue
            if id(incident) not in chained:
                key = (incident.rank, incident.steps_before, incident.recorded, *incident.lines, *incident.frames[-1:])
                # Apart, so that a flood of caught exceptions cannot push out the fatal one.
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
            latest=self._latest,
            last_lines=list(self._last_lines),
        )

    def _take_text(self, text: str, rank: int | None) -> None:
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
        error, warning = _ERROR.match(text), _WARNING.match(text)
        # "[ERROR] ... UserWarning" is an error, and "[WARNING] ... RuntimeError" a warning: the first mark decides.
        is_warning = warning and (not error or warning.end() <= error.end() or "etrying" in text)
        kind = Kind.WARNING if is_warning else Kind.ERROR_LINE if error else Kind.PLAIN_LINE
        if kind is not Kind.ERROR_LINE and self._progress.take(text):
            self._open.clear()
            self._tracebacks[rank].interrupt()
            return
        self._last_lines.append(text)
        current = self._open.get(rank)
        if current and len(current.lines) < _MESSAGE_LINES and not _STARTS_ENTRY.match(text):
            wraps = kind is Kind.PLAIN_LINE and current.kind is not Kind.WARNING
            if wraps or (current.kind is Kind.EXCEPTION and kind is Kind.ERROR_LINE):
                current.lines.append(text)
                return
        named = _OWN_RANK.search(text)
        self._add(Incident(kind, [text], int(named[1]) if named and rank is None else rank, self._progress.steps), rank)

    def _add(self, incident: Incident, printed_by: int | None) -> None:
        self._incidents.append(incident)
        self._untimed.append(incident)
        self._open[printed_by] = incident

    def _note_time(self, time: float) -> None:
        """An incident is dated by the next line that has a time of its own. A collector's timestamps are left out,
        so that a verdict does not depend on how a log was saved."""
        self._time = time
        for incident in self._untimed:
            incident.time = time
        self._untimed.clear()

    def _take_record(self, record: Record) -> None:
        self._open.clear()
        if record.time is not None and not record.repeated:
            self._note_time(record.time)
        if record.kind in ("active", "progress") and not record.repeated:
            self._latest.pop("idle", None)
            self._progress.steps += record.kind == "progress"
        if record.kind in ("error", "excerpt"):
            self._take_quotation(record)
        if record.kind == "stop":
            self._stopped = True
            earlier = self._latest.get("stop")
            if earlier and earlier.why == "signal":
                return
        self._latest[record.kind] = record

    def _take_quotation(self, record: Record) -> None:
        stop = self._latest.get("stop")
        if stop and (record.time or 0) > (stop.time or 0):
            return
        quoted = _Reader()
        for text in record.lines:
            for line in lines.normalise(text.replace(MARK, "")):
                quoted.take(line if record.kind == "excerpt" else line._replace(rank=None))
        found = quoted.finish().incidents
        if record.kind == "error":
            found = [incident for incident in found if incident.kind is Kind.EXCEPTION][-1:]
            found = found or [Incident(Kind.EXCEPTION, record.lines[-1:] or [""], record.rank, 0)]
            found[0].rank, found[0].recorded, found[0].declared_reason = record.rank, True, record.reason
        for incident in found:
            incident.steps_before, incident.time = self._progress.steps, record.time
        self._incidents = self._incidents + found if record.kind == "error" else found + self._incidents
