"""Names the cause that each signal which ended a process points to."""

import signal
from collections.abc import Iterator

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import catalogue, origins
from qlorajob.diagnosis.incidents import Incident, IncidentKind, ProcessExit
from qlorajob.diagnosis.log import Log
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob_supervisor.protocol.records import ExitRecord, KilledRecord, StopRecord

_REASONS: dict[int, Reason] = {
    signal.SIGKILL: Reason.KILLED,
    signal.SIGBUS: Reason.SHARED_MEMORY_EXHAUSTED,
    **dict.fromkeys((signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT), Reason.TERMINATED),
    **dict.fromkeys(
        (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP), Reason.NATIVE_CRASH
    ),
}


def suspects_in(log: Log, errors: list[Incident] | None) -> Iterator[Suspect]:
    """Yield a suspect for each signal that ended a process, unless it only followed from another failure."""
    killed = log.latest(KilledRecord)
    ending = log.latest(ExitRecord)
    exits = list(log.exits)
    if ending and not exits and not log.records.keys() & {StopRecord, KilledRecord}:
        exits.append(ProcessExit(ending.code, f"the launcher exited with code {ending.code}", time=ending.time))
    for exit_ in sorted(exits, key=lambda exit_: exit_.rank is None):
        number = -exit_.code if exit_.code < 0 else exit_.code - 128
        reason = _REASONS.get(number)
        killed_by_us = killed is not None and exit_.rank in (None, *killed.killed)
        if (
            reason is None
            or (reason == Reason.TERMINATED and not exit_.first)
            or (number == signal.SIGKILL and (killed_by_us or (log.launcher_killed_ranks and not exit_.first)))
            or (number == signal.SIGABRT and errors is not None and _abort_is_explained(exit_, errors))
        ):
            continue
        cause, weight = catalogue.causes()[reason], Weight.FATAL_SIGNAL
        if reason == Reason.KILLED:
            cause = cause_of_kill(log)
            weight = weight if log.out_of_memory is None else Weight.KILLED
        weight = Weight.TERMINATED if reason == Reason.TERMINATED else weight
        detail, time = f"{cause.summary} ({name_of(number)})", ending.time if ending else exit_.time
        origin = origins.of(log.crash_stack if reason == Reason.NATIVE_CRASH else [])
        yield Suspect(cause.reason, weight, exit_.rank, time, detail, [exit_.line], case=cause, origin=origin)


def cause_of_kill(log: Log) -> catalogue.Cause:
    """Return the cause of a SIGKILL. Where no cgroup was asked, as in most saved logs, memory is the likeliest."""
    if log.out_of_memory is None:
        return catalogue.case(Reason.HOST_OUT_OF_MEMORY, "unconfirmed")
    return catalogue.causes()[Reason.HOST_OUT_OF_MEMORY if log.out_of_memory else Reason.KILLED]


def name_of(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def _abort_is_explained(exit_: ProcessExit, errors: list[Incident]) -> bool:
    """Return whether a SIGABRT follows a printed error. A Python exception in another rank does not explain one."""
    elsewhere = [error.kind is IncidentKind.EXCEPTION and error.rank not in (None, exit_.rank) for error in errors]
    return exit_.rank is None or not errors or not all(elsewhere)
