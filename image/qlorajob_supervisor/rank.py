"""Runs the trainer or the user's script as Python itself would, and reports how it ends."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import runpy
import sys
import time
import traceback
from pathlib import Path

from qlorajob_supervisor import dumps, stacks
from qlorajob_supervisor.guard import Guard
from qlorajob_supervisor.launch import Launch
from qlorajob_supervisor.probe import Probe
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.messages import RankEnded
from qlorajob_supervisor.protocol.records import ErrorRecord

_PACKAGE = "qlorajob_supervisor"
_MAX_CHAIN = 4
_SETTLE_SECONDS = 0.25
_CAUSED = "The above exception was the direct cause of the following exception:"
_DURING = "During handling of the above exception, another exception occurred:"


def main() -> None:
    launch = Launch.read(os.environ[channel.CONFIG_VARIABLE])
    faulthandler.enable(all_threads=False)
    # gloo's threads need the GIL to free a finished collective, and abort the process if Python is shutting down by
    # then. They cannot be joined, so the last exit handler leaves the GIL to them.
    atexit.register(time.sleep, _SETTLE_SECONDS)
    with contextlib.suppress(OSError):
        dumps.enable(channel.state_folder())
    probe = Probe(reports_steps=launch.script is not None)
    probe.start()
    if launch.guard:
        sys.meta_path.insert(0, Guard(has_gpus=launch.gpus > 0))
    sys.argv = [launch.script or "qlorajob_trainer", *launch.arguments]
    try:
        try:
            _run(launch.script)
        finally:
            probe.report_last_step()
    except SystemExit as ending:
        channel.send(RankEnded(failed=ending.code not in (0, None)))
        raise
    except BaseException as error:
        channel.send(ErrorRecord(lines=_summary(error), reason=_declared_reason(error)))
        _drop_wrapper_frames(error)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
    channel.send(RankEnded(failed=False))


def _run(script: str | None) -> None:
    if script is None:
        _forget_this_package()
        runpy.run_module("qlorajob_trainer", run_name="__main__", alter_sys=True)
    elif not Path(script).is_file():
        raise channel.Diagnosed("ConfigMissing", f"spec.script.uri names {script}, and there is no such file")
    else:
        sys.path.insert(0, str(Path(script).absolute().parent))
        runpy.run_path(script, run_name="__main__")


def _forget_this_package() -> None:
    """Let the trainer import the copy of this package that is in its own image, which may be of another release.

    The two copies then have only the channel's wire format in common, and that is the same in every release.
    """
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]


def _declared_reason(error: BaseException) -> str | None:
    """Return the reason of a `Diagnosed` error. It is known by its name, since the trainer's class is another copy."""
    names = ((cls.__module__.partition(".")[0], cls.__name__) for cls in type(error).__mro__)
    return getattr(error, "reason", None) if (_PACKAGE, channel.Diagnosed.__name__) in names else None


def _drop_wrapper_frames(error: BaseException) -> None:
    while error.__traceback__ and not stacks.without_wrapper(_frames(error)[:1]):
        error.__traceback__ = error.__traceback__.tb_next


def _frames(error: BaseException) -> list[stacks.Frame]:
    walked = traceback.walk_tb(error.__traceback__)
    return [stacks.Frame(at.f_code.co_filename, line or 0, at.f_code.co_name) for at, line in walked]


def _summary(error: BaseException, depth: int = 1) -> list[str]:
    """A short traceback in Python's own format, so that one reader serves records and plain logs."""
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    lines = []
    if earlier is not None and depth < _MAX_CHAIN:
        lines = [*_summary(earlier, depth + 1), _CAUSED if error.__cause__ else _DURING]
    lines.append("Traceback (most recent call last):")
    for frame in stacks.telling(stacks.without_wrapper(_frames(error)), innermost=3):
        lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
    text = "".join(traceback.format_exception_only(type(error), error)).rstrip()
    if len(text) > 1400:  # a worker's error and NCCL's "Last error" come at the end
        text = f"{text[:900]} ... {text[-500:]}"
    return lines + text.split("\n")
