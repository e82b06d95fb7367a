"""Turns the exception that ended a rank into an error record for the supervisor."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
import traceback
from types import ModuleType

from qlorajob_supervisor import stacks
from qlorajob_supervisor.masking import Secrets
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_supervisor.protocol.records import ErrorRecord

_MAX_CHAIN = 4
_CAUSED = "The above exception was the direct cause of the following exception:"
_DURING = "During handling of the above exception, another exception occurred:"
_CALLED = re.compile(r"(\w+)[\w.]*\(\) (?:got|takes|missing)")


def describe(error: BaseException, secrets: Secrets | None = None) -> ErrorRecord:
    """Return the record for an uncaught exception."""
    lines = _summary(error, secrets or Secrets())
    return ErrorRecord(lines=lines, reason=_declared_reason(error), counterpart=_counterpart(error))


def drop_wrapper_frames(error: BaseException) -> None:
    """Remove the supervisor's frames from the start of a traceback, so that it prints as it would without it."""
    while error.__traceback__ and not stacks.without_wrapper(_frames(error)[:1]):
        error.__traceback__ = error.__traceback__.tb_next


def stack_of(error: BaseException) -> list[stacks.Frame]:
    """Return the frames that an exception came through, without the supervisor's."""
    return stacks.without_wrapper(_frames(error))


def _frames(error: BaseException) -> list[stacks.Frame]:
    walked = traceback.walk_tb(error.__traceback__)
    return [stacks.Frame(at.f_code.co_filename, line or 0, at.f_code.co_name) for at, line in walked]


def _summary(error: BaseException, secrets: Secrets, depth: int = 1) -> list[str]:
    """Return a short traceback in Python's own format, so that the operator parses records and plain logs alike."""
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    lines = []
    if earlier is not None and depth < _MAX_CHAIN:
        lines = [*_summary(earlier, secrets, depth + 1), _CAUSED if error.__cause__ else _DURING]
    lines.append("Traceback (most recent call last):")
    frames = stacks.key_frames(stack_of(error), innermost=4)
    lines += [f'  File "{frame.file}", line {frame.line}, in {frame.function}' for frame in frames]
    lines += [f"    {frame.code}" for frame in frames[-1:] if frame.code]
    # It is masked here, since a secret that has been cut in two could no longer be recognised.
    text = secrets.mask_text("".join(traceback.format_exception_only(type(error), error)).rstrip())
    if len(text) > 1400:  # a worker's error and NCCL's "Last error" come at the end
        text = f"{text[:900]} ... {text[-500:]}"
    return lines + text.split("\n")


def _declared_reason(error: BaseException) -> str | None:
    """Return the reason of a `Diagnosed` error. It is known by its name, since the trainer's class is another copy."""
    classes = (cls for cls in type(error).__mro__ if cls.__module__.startswith("qlorajob_supervisor."))
    return getattr(error, "reason", None) if any(cls.__name__ == Diagnosed.__name__ for cls in classes) else None


def _counterpart(error: BaseException) -> str | None:
    """Return the package that lacks the attribute or the parameter. No frame shows it, as it was never entered."""
    with contextlib.suppress(Exception):  # the objects are the job's, and may do anything when they are looked at
        called = _CALLED.match(str(error)) if isinstance(error, TypeError) else None
        owners = _named(called[1], error) if called else [getattr(error, "obj", None)]
        modules = map(inspect.getmodule, owners)
        packages = {stacks.owner_of(file) for module in modules if (file := getattr(module, "__file__", None))}
        packages -= {stacks.STANDARD_LIBRARY}
        return packages.pop() if len(packages) == 1 else None
    return None


def _named(name: str, error: BaseException) -> list[object]:
    """Return what a name may stand for where an error was raised: there itself, in a module there, or in any module."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    visible = {**frame.f_globals, **frame.f_locals}
    nearby = [vars(each) for each in visible.values() if isinstance(each, ModuleType)]
    everywhere = [vars(each) for each in list(sys.modules.values()) if isinstance(each, ModuleType)]
    found = ([space[name] for space in spaces if name in space] for spaces in ([visible], nearby, everywhere))
    return next(filter(None, found), [])
