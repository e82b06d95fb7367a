"""Lists the possible causes of failure that one log shows, each with the strength of its evidence."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import PurePosixPath

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import catalogue
from qlorajob.diagnosis.catalogue import Cause, Depth
from qlorajob.diagnosis.classify import classify, guess
from qlorajob.diagnosis.incidents import Incident, IncidentKind, ProcessExit
from qlorajob.diagnosis.log import Log
from qlorajob_supervisor import stacks
from qlorajob_supervisor.protocol.records import ExitRecord, KilledRecord, StopRecord

# Another rank can log a step or two after one has died.
_STRAGGLING_STEPS = 3
_FIELD_PATH = re.compile(r"[a-z][\w.]*")  # pydantic gives each on a line of its own
_SIGNAL_REASONS = {
    signal.SIGKILL: Reason.HOST_OUT_OF_MEMORY,
    signal.SIGBUS: Reason.SHARED_MEMORY_EXHAUSTED,
    **dict.fromkeys((signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT), Reason.TERMINATED),
    **dict.fromkeys(
        (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP), Reason.NATIVE_CRASH
    ),
}


class Weight(IntEnum):
    """The strength of a suspect's evidence, from the strongest to the weakest."""

    KUBELET_FACT = auto()
    FATAL_CAUSE = auto()
    OWN_EXCEPTION = auto()
    TAKEN_AWAY = auto()
    PRINTED_CAUSE = auto()
    SHALLOW_CAUSE = auto()
    FATAL_SIGNAL = auto()
    UNKNOWN_EXCEPTION = auto()
    TERMINATED = auto()
    SHARED_CAUSE = auto()
    MENTION = auto()
    SILENT_EXIT = auto()
    SYMPTOM = auto()
    LATE_TERMINATION = auto()
    BARE_EXIT = auto()


_WEIGHT_OF_DEPTH = {
    Depth.SHALLOW: Weight.SHALLOW_CAUSE,
    Depth.SHARED: Weight.SHARED_CAUSE,
    Depth.SYMPTOM: Weight.SYMPTOM,
}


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


def suspects_in(log: Log, known_failed: bool = False) -> list[Suspect]:
    """Return a log's possible causes of failure in the order of the log, or an empty list if nothing failed."""
    ending = log.latest(ExitRecord)
    if ending and ending.code == 0 and not known_failed:
        return []
    failed = known_failed or bool(log.exits or ending)
    current = [incident for incident in log.incidents if not _survived(incident, log, failed)]
    errors = [incident for incident in current if incident.kind in (IncidentKind.EXCEPTION, IncidentKind.ERROR_LINE)]
    found = list(_from_errors(errors))
    if log.divergence:
        found.append(Suspect(Reason.LOSS_DIVERGED, Weight.PRINTED_CAUSE, evidence=log.divergence))
    if failed and not found:
        found += _mentions([i for i in current if i.kind is not IncidentKind.EXCEPTION])
    found += _from_signals(log, errors if found else None)
    stop = log.latest(StopRecord)
    if stop and stop.why == "signal":
        evidence = [f"the supervisor received {_signal_name(stop.signal or 0)}"]
        found.append(Suspect(Reason.TERMINATED, Weight.TERMINATED, stop.rank, stop.time, evidence=evidence))
    return found or ([_unexplained(log)] if failed else [])


def _survived(incident: Incident, log: Log, failed: bool) -> bool:
    """Return whether the run went on after an incident, so that it cannot be the cause."""
    later_steps = log.steps - incident.steps_before
    if incident.recorded or not later_steps:
        return False
    straggling = incident.rank is not None or later_steps <= _STRAGGLING_STEPS
    return not (failed and incident.frames and incident.looks_uncaught and straggling and not log.records)


def _from_errors(incidents: list[Incident]) -> Iterator[Suspect]:
    """Yield a suspect for each exception and error line that could have ended the run."""
    classified = [(incident, classify(incident)) for incident in incidents]
    fatal = _fatal_exceptions(classified)
    for incident, cause in classified:
        is_fatal = id(incident) in fatal
        if cause is None:
            if is_fatal or (incident.kind is IncidentKind.EXCEPTION and not fatal):
                yield _suspect(incident, Reason.UNKNOWN, Weight.UNKNOWN_EXCEPTION)
        elif cause.reason == Reason.TERMINATED:
            yield _suspect(incident, cause.reason, Weight.TERMINATED)
        elif cause.depth != Depth.ROOT:
            yield _suspect(incident, cause.reason, _WEIGHT_OF_DEPTH[Depth(cause.depth)])
        elif is_fatal:
            own = cause.reason == Reason.USER_CODE_ERROR
            yield _suspect(incident, cause.reason, Weight.OWN_EXCEPTION if own else Weight.FATAL_CAUSE)
        elif not fatal or cause.can_hang or _explains_another(incident, cause):
            yield _suspect(incident, cause.reason, Weight.PRINTED_CAUSE)


def _explains_another(incident: Incident, cause: Cause) -> bool:
    """Return whether an error line explains the exception that follows it.

    Native code prints its reason and then raises something vaguer. A failed optional import explains nothing.
    """
    return incident.kind is IncidentKind.ERROR_LINE and cause.reason != Reason.DEPENDENCY_MISMATCH


def _fatal_exceptions(classified: list[tuple[Incident, Cause | None]]) -> set[int]:
    """Return the ids of the exceptions that ended a process.

    A process dies only once, so its earlier exceptions were caught, unless the last is just a symptom of one of them.
    """
    candidates = [(incident, cause) for incident, cause in classified if incident.looks_uncaught]
    if any(incident.recorded for incident, _ in candidates):
        return {id(incident) for incident, _ in candidates if incident.recorded}
    fatal, ended = set(), set()
    for incident, cause in reversed(candidates):
        if incident.rank not in ended:
            fatal.add(id(incident))
        if incident.frames and (cause is None or cause.depth == Depth.ROOT):
            ended.add(incident.rank)
        if incident.rank is not None:
            ended.add(None)  # once ranks have prefixes, an earlier exception without one did not end them
    return fatal


def _mentions(incidents: list[Incident]) -> list[Suspect]:
    """Return a weak suspect for the last line that points to any cause."""
    for incident in reversed(incidents):
        if cause := guess(incident):
            return [
                _suspect(incident, cause.reason, Weight.SYMPTOM if cause.depth == Depth.SYMPTOM else Weight.MENTION)
            ]
    return []


def _from_signals(log: Log, errors: list[Incident] | None) -> Iterator[Suspect]:
    """Yield a suspect for each signal that ended a process, unless it only followed from another failure."""
    killed = log.latest(KilledRecord)
    ending = log.latest(ExitRecord)
    exits = list(log.exits)
    if ending and not exits and not log.records.keys() & {StopRecord, KilledRecord}:
        exits.append(ProcessExit(ending.code, f"the launcher exited with code {ending.code}", time=ending.time))
    for exit_ in sorted(exits, key=lambda exit_: exit_.rank is None):
        number = -exit_.code if exit_.code < 0 else exit_.code - 128
        reason = next((reason for known, reason in _SIGNAL_REASONS.items() if known == number), None)
        killed_by_us = killed is not None and exit_.rank in (None, *killed.killed)
        if (
            reason is None
            or (reason == Reason.TERMINATED and not exit_.first)
            or (number == signal.SIGKILL and (killed_by_us or (log.launcher_killed_ranks and not exit_.first)))
            or (number == signal.SIGABRT and errors is not None and _abort_is_explained(exit_, errors))
        ):
            continue
        weight = Weight.TERMINATED if reason == Reason.TERMINATED else Weight.FATAL_SIGNAL
        summary = catalogue.causes()[reason].summary
        detail = f"{summary} ({_signal_name(number)})"
        time = ending.time if ending else exit_.time
        yield Suspect(reason, weight, exit_.rank, time, detail, [exit_.line])


def _abort_is_explained(exit_: ProcessExit, errors: list[Incident]) -> bool:
    """Return whether a SIGABRT follows a printed error. A Python exception in another rank does not explain one."""
    elsewhere = [error.kind is IncidentKind.EXCEPTION and error.rank not in (None, exit_.rank) for error in errors]
    return exit_.rank is None or not errors or not all(elsewhere)


def _unexplained(log: Log) -> Suspect:
    """Return the suspect for a run that failed without showing a cause."""
    ending, stop = log.latest(ExitRecord), log.latest(StopRecord)
    first = next((exit_ for exit_ in log.exits if exit_.first), None)
    if first is None or stop:
        weight = Weight.SILENT_EXIT if ending and not stop else Weight.BARE_EXIT
        return Suspect(Reason.UNKNOWN, weight, ending.rank if ending else None, evidence=log.last_lines)
    detail = f"the process exited with code {first.code} and raised no exception"
    time = ending.time if ending else first.time
    return Suspect(Reason.UNKNOWN, Weight.SILENT_EXIT, first.rank, time, detail, [*log.last_lines, first.line])


def _suspect(incident: Incident, reason: str, weight: Weight) -> Suspect:
    """Build the suspect for an incident, with its key frames and first lines as the evidence."""
    own = [frame for frame in incident.frames if stacks.is_users(frame.file)][-1:]
    frames = dict.fromkeys([*own, *incident.frames[-1:]])
    evidence = [f'File "{frame.file}", line {frame.line}, in {frame.function}' for frame in frames]
    detail = refused_fields = None
    if incident.declared_reason:
        detail = " ".join(incident.lines).partition(": ")[2]
        evidence = []
    elif reason == Reason.IMAGE_TOO_OLD:
        refused_fields = [line for line in incident.lines if _FIELD_PATH.fullmatch(line)]
    elif reason in (Reason.USER_CODE_ERROR, Reason.UNKNOWN):
        place = "".join(f" at {PurePosixPath(frame.file).name}:{frame.line}" for frame in own)
        detail = f"{incident.lines[0][:200]}{place}"
    root = incident.chain()[-1]
    evidence += [*([root.lines[0]] if root is not incident else []), *incident.lines[:3]]
    return Suspect(reason, weight, incident.rank, incident.time, detail, evidence, refused_fields)


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
