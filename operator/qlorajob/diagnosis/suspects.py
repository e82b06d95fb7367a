"""Lists the possible causes of failure that one log shows, each with the strength of its evidence."""

import re
from collections.abc import Iterator

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import catalogue, origins, signals
from qlorajob.diagnosis.catalogue import Cause, Depth
from qlorajob.diagnosis.classify import classify, guess
from qlorajob.diagnosis.incidents import Incident, IncidentKind
from qlorajob.diagnosis.log import Log
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob_supervisor.protocol.records import ExitRecord, StopRecord

# Another rank can log a step or two after one has died.
_STRAGGLING_STEPS = 3
_FIELD_PATH = re.compile(r"[a-z][\w.]*")  # pydantic gives each on a line of its own
_WEIGHT_OF_DEPTH = {
    Depth.SHALLOW: Weight.SHALLOW_CAUSE,
    Depth.SHARED: Weight.SHARED_CAUSE,
    Depth.SYMPTOM: Weight.SYMPTOM,
}


def suspects_in(log: Log, known_failed: bool = False) -> list[Suspect]:
    """Return a log's possible causes of failure in the order of the log, or an empty list if nothing failed."""
    ending = log.latest(ExitRecord)
    if ending and ending.code == 0 and not known_failed:
        return []
    failed = known_failed or bool(log.exits or ending)
    current = [incident for incident in log.incidents if not _survived(incident, log, failed)]
    errors = [incident for incident in current if incident.kind in (IncidentKind.EXCEPTION, IncidentKind.ERROR_LINE)]
    found = list(_from_errors(errors, log))
    if log.divergence:
        found.append(Suspect(Reason.LOSS_DIVERGED, Weight.PRINTED_CAUSE, evidence=log.divergence))
    last_words = [incident for incident in errors if incident.is_marked_fatal][:1]
    ends_in_an_error = any(incident.lines[-1:] == log.last_lines[-1:] for incident in errors[-1:])
    if (failed or last_words or ends_in_an_error) and not found:
        found += _mentions([i for i in current if i.kind is not IncidentKind.EXCEPTION])
    found += signals.suspects_in(log, errors if found else None)
    if not found:
        found += [_suspect(line, catalogue.causes()[Reason.LIBRARY_ERROR], Weight.MENTION) for line in last_words]
    stop = log.latest(StopRecord)
    if stop and stop.why == "signal":
        evidence = [f"the supervisor received {signals.name_of(stop.signal or 0)}"]
        found.append(Suspect(Reason.TERMINATED, Weight.TERMINATED, stop.rank, stop.time, evidence=evidence))
    return found or ([_unexplained(log)] if failed else [])


def _survived(incident: Incident, log: Log, failed: bool) -> bool:
    """Return whether the run went on after an incident, so that it cannot be the cause."""
    later_steps = log.steps - incident.steps_before
    if incident.recorded or not later_steps:
        return False
    straggling = incident.rank is not None or later_steps <= _STRAGGLING_STEPS
    return not (failed and incident.frames and incident.looks_uncaught and straggling and not log.records)


def _from_errors(incidents: list[Incident], log: Log) -> Iterator[Suspect]:
    """Yield a suspect for each exception and error line that could have ended the run."""
    classified = [(incident, classify(incident)) for incident in incidents]
    fatal = _fatal_exceptions(classified)
    for incident, cause in classified:
        is_fatal = id(incident) in fatal
        if cause is None:
            continue
        if cause.reason == Reason.KILLED:  # a worker was killed, and its parent does not know why
            cause = signals.cause_of_kill(log)
        if cause.reason == Reason.LIBRARY_ERROR:
            if is_fatal or not fatal:
                yield _suspect(incident, cause, Weight.UNKNOWN_EXCEPTION)
        elif cause.reason == Reason.TERMINATED:
            yield _suspect(incident, cause, Weight.TERMINATED)
        elif cause.depth != Depth.ROOT:
            yield _suspect(incident, cause, _WEIGHT_OF_DEPTH[Depth(cause.depth)])
        elif is_fatal:
            own = cause.reason == Reason.USER_CODE_ERROR
            yield _suspect(incident, cause, Weight.OWN_EXCEPTION if own else Weight.FATAL_CAUSE)
        elif not fatal or cause.can_hang or _explains_another(incident, cause):
            yield _suspect(incident, cause, Weight.PRINTED_CAUSE)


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
            return [_suspect(incident, cause, Weight.SYMPTOM if cause.depth == Depth.SYMPTOM else Weight.MENTION)]
    return []


def _unexplained(log: Log) -> Suspect:
    """Return the suspect for a run that failed without showing a cause."""
    ending, stop = log.latest(ExitRecord), log.latest(StopRecord)
    first = next((exit_ for exit_ in log.exits if exit_.first), None)
    if first is None or stop:
        weight = Weight.SILENT_EXIT if ending and not stop else Weight.BARE_EXIT
        return Suspect(Reason.UNKNOWN, weight, ending.rank if ending else None, evidence=log.last_lines)
    detail = f"the process exited with code {first.code} and raised no exception"
    time = ending.time if ending else first.time
    origin = origins.of_rank(log.state_of(first.rank))
    evidence = [*log.last_lines, first.line]
    return Suspect(Reason.UNKNOWN, Weight.SILENT_EXIT, first.rank, time, detail, evidence, origin=origin)


def _suspect(incident: Incident, cause: Cause, weight: Weight) -> Suspect:
    """Build the suspect for an incident, with its key frames and first lines as the evidence."""
    origin, root = origins.of(incident.frames), incident.chain()[-1]
    frames = filter(None, dict.fromkeys([origin.own_line, origin.raised_at]))
    evidence = [f'File "{frame.file}", line {frame.line}, in {frame.function}' for frame in frames]
    detail = refused_fields = None
    if incident.declared_reason:
        detail, evidence = " ".join(incident.lines).partition(": ")[2], []
    elif cause.reason == Reason.IMAGE_TOO_OLD:
        refused_fields = [line for line in incident.lines if _FIELD_PATH.fullmatch(line)]
    evidence += [*(root.told[:1] if root is not incident else []), *incident.told[:3]]
    rank = incident.implied_rank if incident.rank is None else incident.rank
    return Suspect(
        *(cause.reason, weight, rank, incident.time, detail, evidence, refused_fields),
        case=cause,
        origin=origin,
        quoted=" ".join(incident.told[: 1 + incident.lines[0].endswith(":")]),
        counterpart=incident.counterpart,
    )
