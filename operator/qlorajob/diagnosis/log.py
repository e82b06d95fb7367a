"""Parses one pod's log into its exceptions, error lines, exits, progress and supervisor's records."""

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from qlorajob.diagnosis import collectors, lines, records, skim
from qlorajob.diagnosis.exits import ExitReader
from qlorajob.diagnosis.incidents import Incident, IncidentKind, ProcessExit
from qlorajob.diagnosis.prefixes import NOBODY, Speaker
from qlorajob.diagnosis.progress import ProgressReader
from qlorajob.diagnosis.tracebacks import TracebackAssembler
from qlorajob_supervisor.protocol import keywords
from qlorajob_supervisor.protocol.records import (
    DECLARED_ERROR,
    MARK,
    ActiveRecord,
    CompleteRecord,
    EndRecord,
    ErrorRecord,
    ExcerptRecord,
    ExitRecord,
    IdleRecord,
    ProgressRecord,
    RankSnapshot,
    Record,
    StopRecord,
)
from qlorajob_supervisor.stacks import Frame, without_wrapper

_WARNING = re.compile(
    r"\[?[WI]\d{3,4} |\[[WI] |.{0,300}?(?:\w*Warning\b|\bWARNING\b|\bINFO\b|\bDEBUG\b|(?<!NCCL )\bWARN\b|[Rr]etrying)"
    r"|\s*warn(?:ings|ing)?\b"
)
_ERROR = re.compile(rf"\[?[EF]\d{{3,4}} |\[[EF] |.{{0,300}}?(?:{keywords.ERROR_PATTERN})")  # glog's level, or a keyword
# TensorFlow and protobuf print errors when transformers merely imports them.
_IMPORT_NOISE = re.compile(r"stream_executor|cuda_(?:platform|dnn|blas|fft)\.cc|'MessageFactory' object")
_STARTS_ENTRY = re.compile(
    r"\[?[EFWI]\d{3,4} |\[[EFWI] |\[?\d{4}-\d\d-\d\d|\S+:\d+:\d+ \[\d+\]|\{|qlorajob: |srun: |slurmstepd"
)
_OWN_RANK = re.compile(r"\bRank (\d{1,6})\]")
_DECLARED = re.compile(DECLARED_ERROR.format(rank=r"(\d{1,6})", reason=r"(\w+)", message="(.*)"))
_LAUNCHER_TIME = re.compile(r"\[?(?:[EFWI]|\d{4}-)(\d\d)-?(\d\d) (\d\d):(\d\d):(\d\d)[.,](\d{1,6})")
_MESSAGE_LINES = 14
_WAKING_SECONDS = 5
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
    last_step: int | None = None
    """The last step that a script's own output names."""
    divergence: list[str] = field(default_factory=list)
    """The lines that show a loss that is no longer a number."""
    records: dict[type[Record], Record] = field(default_factory=dict)
    """The last record of each kind. An idle record is there only while the pod is still idle."""
    ends: dict[int, EndRecord] = field(default_factory=dict)
    """How each rank that has ended did so."""
    last_idleness: tuple[IdleRecord, float] | None = None
    """The last idle record of a pod that has become active again, and when it did."""
    crash_stack: list[Frame] = field(default_factory=list)
    """The Python stack that was printed for a fatal signal."""
    last_lines: list[str] = field(default_factory=list)
    """The last few lines of plain output, which are the evidence when nothing else explains a failure."""

    def latest(self, kind: type[_R]) -> _R | None:
        """Return the last record of a kind, if the log has one."""
        record = self.records.get(kind)
        return record if isinstance(record, kind) else None

    def idle_until(self, time: float | None) -> IdleRecord | None:
        """Return the idle record if the pod is idle, or was until `time`. A time-out's own message wakes a pod."""
        record, woke_at = self.last_idleness or (None, 0)
        return self.latest(IdleRecord) or (record if time and woke_at >= time - _WAKING_SECONDS else None)

    def state_of(self, rank: int | None) -> RankSnapshot | None:
        """Return where a rank ended, or else where it is stuck."""
        idle, end = self.latest(IdleRecord), self.ends.get(-1 if rank is None else rank)
        return end.state if end else next((each for each in (idle.ranks if idle else ()) if each.rank == rank), None)

    @property
    def out_of_memory(self) -> bool | None:
        """Whether the kernel killed a process for lack of memory. None if no cgroup was asked."""
        answers = {record.out_of_memory for record in (*self.ends.values(), self.latest(ExitRecord)) if record}
        return True if True in answers else False if False in answers else None


def read(chunks: Iterable[bytes]) -> Log:
    """Parse a UTF-8 log of any size, in bounded memory."""
    reader, raw_lines = _LogParser(), list(collectors.restore(skim.skim(chunks)))
    is_json = all(raw.startswith("{") for raw in raw_lines[1:-1])  # the first and the last line may be cut
    records_are_wrapped = is_json and not any(MARK in raw for raw in raw_lines)
    for raw in raw_lines:
        for line in lines.normalise(raw, records_are_wrapped):
            reader.take(line)
    return reader.finish()


class _LogParser:
    """Builds a `Log` from cleaned lines."""

    def __init__(self) -> None:
        self._latest: dict[type[Record], Record] = {}
        self._incidents: list[Incident] = []
        self._ends: dict[int, EndRecord] = {}
        self._last_idleness: tuple[IdleRecord, float] | None = None
        self._tracebacks: dict[Speaker, TracebackAssembler] = collections.defaultdict(TracebackAssembler)
        self._open: dict[Speaker, Incident] = {}
        self._exits: dict[str | None, ExitReader] = collections.defaultdict(ExitReader)
        self._printed_by: dict[int, Speaker] = {}
        self._progress = ProgressReader()
        self._last_lines: collections.deque[str] = collections.deque(maxlen=4)
        self._untimed: list[Incident] = []
        self._time: float | None = None
        self._stopped: set[str | None] = set()

    def take(self, line: lines.LogLine) -> None:
        if line.text.startswith(MARK):
            if record := records.parse(line.text):
                self._take_record(record)
        elif line.bar_count:
            self._progress.take_bar(line.bar_count)
        elif line.text and not self._stopped & {None, line.speaker.source}:  # what follows a signal is its consequence
            self._take_text(line.text, line.speaker)

    def finish(self) -> Log:
        """Return the log, with repeated incidents removed and only the first and last of each kind kept."""
        if not any(incident.kind is IncidentKind.EXCEPTION and incident.looks_uncaught for incident in self._incidents):
            self._incidents += filter(None, (assembler.unfinished() for assembler in self._tracebacks.values()))
        chained = {id(incident.earlier) for incident in self._incidents}
        by_kind: dict[tuple[IncidentKind, bool], dict[object, Incident]] = collections.defaultdict(dict)
        for incident in self._incidents:
            if self._latest and incident.declared_reason and not incident.recorded:
                continue  # where there are records, only they can declare a reason
            # A wrapped CalledProcessError shows its signal only once its lines are joined.
            is_exit = len(incident.lines) > 1 and incident.type_name == "CalledProcessError"
            speaker = self._printed_by.get(id(incident), NOBODY)
            if is_exit and self._exits[speaker.source].take(" ".join(incident.lines), incident.rank, incident.time):
                continue
            if incident.rank is None and speaker.source:
                incident.implied_rank = self._rank_of_source(speaker)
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
            exits=[exit_ for reader in self._exits.values() for exit_ in reader.finish()],
            launcher_killed_ranks=any(reader.launcher_killed_ranks for reader in self._exits.values()),
            steps=self._progress.steps,
            last_step=self._progress.last_step,
            divergence=self._progress.divergence,
            records=self._latest,
            ends=self._ends,
            last_idleness=self._last_idleness,
            crash_stack=without_wrapper(next(filter(None, (t.crash_stack for t in self._tracebacks.values())), [])),
            last_lines=list(self._last_lines),
        )

    def _rank_of_source(self, speaker: Speaker) -> int | None:
        """Return the rank that a source's launcher saw fail. A Slurm task without a launcher is a rank itself."""
        reader = self._exits[speaker.source]
        first = {exit_.rank for exit_ in reader.finish() if exit_.first and exit_.rank is not None}
        return first.pop() if len(first) == 1 else None if reader.has_launcher else speaker.task

    def _take_text(self, text: str, speaker: Speaker) -> None:
        """Read a line of the job's own output as part of a traceback, a launcher's summary or a message."""
        stripped = text.strip()
        if _IMPORT_NOISE.search(stripped):
            return
        if not self._latest and (stamp := _LAUNCHER_TIME.match(stripped)):
            month, day, hour, minute, second = map(int, stamp.groups()[:5])
            self._note_time((((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second + float(f"0.{stamp[6]}"))
        part = self._tracebacks[speaker].take(text, speaker.rank, self._progress.steps)
        if part is True:
            self._open.pop(speaker, None)
        elif declared := _DECLARED.match(stripped):
            lines, rank = [f"Diagnosed: {declared[3]}"], int(declared[1])
            self._add(Incident(IncidentKind.EXCEPTION, lines, rank, self._progress.steps), speaker)
            self._incidents[-1].declared_reason = declared[2]
        elif self._exits[speaker.source].take(stripped, speaker.rank, self._time) or "ChildFailedError" in stripped:
            self._open.pop(speaker, None)
            if "death signal" in stripped or "SignalException" in stripped:
                self._stopped.add(speaker.source)
        elif isinstance(part, Incident):
            self._add(part, speaker)
        else:
            self._take_loose_line(stripped, speaker)

    def _take_loose_line(self, text: str, speaker: Speaker) -> None:
        """Read a line outside any traceback. It shows progress, continues an incident or starts a new one."""
        error, warning = _ERROR.match(text), _WARNING.match(text)
        # "[ERROR] ... UserWarning" is an error, and "[WARNING] ... RuntimeError" a warning: the first mark decides.
        is_warning = warning and (not error or warning.end() <= error.end() or "etrying" in text)
        kind = IncidentKind.WARNING if is_warning else IncidentKind.ERROR_LINE if error else IncidentKind.PLAIN_LINE
        if kind is not IncidentKind.ERROR_LINE and self._progress.take(text):
            self._open.clear()
            self._tracebacks[speaker].interrupt()
            return
        self._last_lines.append(text)
        current = self._open.get(speaker)
        if current and len(current.lines) < _MESSAGE_LINES and not _STARTS_ENTRY.match(text):
            wraps = kind is IncidentKind.PLAIN_LINE and current.kind is not IncidentKind.WARNING
            if wraps or (current.kind is IncidentKind.EXCEPTION and kind is IncidentKind.ERROR_LINE):
                current.lines.append(text)
                return
        named = _OWN_RANK.search(text) if speaker.rank is None else None
        self._add(Incident(kind, [text], int(named[1]) if named else speaker.rank, self._progress.steps), speaker)

    def _add(self, incident: Incident, printed_by: Speaker) -> None:
        self._printed_by[id(incident)] = printed_by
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
            if isinstance(idle := self._latest.pop(IdleRecord, None), IdleRecord):
                self._last_idleness = idle, record.time or 0
            self._progress.steps += isinstance(record, ProgressRecord)
        if isinstance(record, ErrorRecord | ExcerptRecord):
            self._take_quotation(record)
        if isinstance(record, EndRecord) and record.rank is not None:
            self._ends[record.rank] = record
        if isinstance(record, StopRecord):
            self._stopped.add(None)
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
                quoted.take(line if isinstance(record, ExcerptRecord) else line._replace(speaker=NOBODY))
        found = quoted.finish().incidents
        if isinstance(record, ErrorRecord):
            found = [incident for incident in found if incident.kind is IncidentKind.EXCEPTION][-1:]
            found = found or [Incident(IncidentKind.EXCEPTION, record.lines[-1:] or [""], record.rank, 0)]
            found[0].rank, found[0].recorded, found[0].declared_reason = record.rank, True, record.reason
            found[0].counterpart = record.counterpart
        for incident in found:
            incident.steps_before, incident.time = self._progress.steps, record.time
        self._incidents = self._incidents + found if isinstance(record, ErrorRecord) else found + self._incidents
