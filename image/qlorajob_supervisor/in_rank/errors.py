"""Turns the exception that ended a rank into an error record for the supervisor."""

from __future__ import annotations

import traceback

from qlorajob_supervisor import stacks
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_supervisor.protocol.records import ErrorRecord

_MAX_CHAIN = 4
_CAUSED = "The above exception was the direct cause of the following exception:"
_DURING = "During handling of the above exception, another exception occurred:"


def describe(error: BaseException) -> ErrorRecord:
    """Return the record for an uncaught exception."""
    return ErrorRecord(lines=_summary(error), reason=_declared_reason(error))


def drop_wrapper_frames(error: BaseException) -> None:
    """Remove the supervisor's frames from the start of a traceback, so that it prints as it would without it."""
    while error.__traceback__ and not stacks.without_wrapper(_frames(error)[:1]):
        error.__traceback__ = error.__traceback__.tb_next


def _frames(error: BaseException) -> list[stacks.Frame]:
    walked = traceback.walk_tb(error.__traceback__)
    return [stacks.Frame(at.f_code.co_filename, line or 0, at.f_code.co_name) for at, line in walked]


def _summary(error: BaseException, depth: int = 1) -> list[str]:
    """Return a short traceback in Python's own format, so that the operator parses records and plain logs alike."""
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    lines = []
    if earlier is not None and depth < _MAX_CHAIN:
        lines = [*_summary(earlier, depth + 1), _CAUSED if error.__cause__ else _DURING]
    lines.append("Traceback (most recent call last):")
    for frame in stacks.key_frames(stacks.without_wrapper(_frames(error)), innermost=3):
        lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
    text = "".join(traceback.format_exception_only(type(error), error)).rstrip()
    if len(text) > 1400:  # a worker's error and NCCL's "Last error" come at the end
        text = f"{text[:900]} ... {text[-500:]}"
    return lines + text.split("\n")


def _declared_reason(error: BaseException) -> str | None:
    """Return the reason of a `Diagnosed` error. It is known by its name, since the trainer's class is another copy."""
    classes = (cls for cls in type(error).__mro__ if cls.__module__.startswith("qlorajob_supervisor."))
    return getattr(error, "reason", None) if any(cls.__name__ == Diagnosed.__name__ for cls in classes) else None
