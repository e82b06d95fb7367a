"""Runs the trainer or the user's script as Python itself would, and reports how it ends."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import faulthandler
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import time
import types
from pathlib import Path

from qlorajob_supervisor import dumps, processes
from qlorajob_supervisor.in_rank import errors
from qlorajob_supervisor.in_rank.guard import Guard
from qlorajob_supervisor.in_rank.probe import Probe
from qlorajob_supervisor.launch import Launch
from qlorajob_supervisor.masking import Secrets
from qlorajob_supervisor.protocol import channel

_PACKAGE = "qlorajob_supervisor"
_SETTLE_SECONDS = 0.25


def main() -> None:
    """Run one rank, with the probe and the guard in place."""
    launch = Launch.read(os.environ[channel.CONFIG_VARIABLE])
    processes.stop_with_parent()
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
        probe.report_end(ending.code not in (0, None), errors.stack_of(ending))
        raise
    except BaseException as error:
        channel.send(record := errors.describe(error, Secrets.of(launch.secret_variables, launch.secret_paths)))
        if not record.reason:  # the supervisor prints an error that explains itself, and no traceback can add to it
            errors.drop_wrapper_frames(error)
            sys.excepthook(type(error), error, error.__traceback__)
        probe.report_end(True, errors.stack_of(error))
        sys.exit(1)
    probe.report_end(False, [])


def _run(script: str | None) -> None:
    """Run the user's script, or the built-in trainer if there is none."""
    if script is None:
        _forget_this_package()
        runpy.run_module("qlorajob_trainer", run_name="__main__", alter_sys=True)
    elif not Path(script).is_file():
        raise channel.Diagnosed("ConfigMissing", f"spec.script.uri names {script}, and there is no such file")
    else:
        _run_as_main(Path(script).absolute())


def _run_as_main(script: Path) -> None:
    """Run a script in a module that stays `__main__` until the process ends.

    runpy would put the old one back when the script's last line has run, and the script's threads and exit handlers
    could then not pickle its classes.
    """
    module = types.ModuleType("__main__")
    vars(module).update(__file__=str(script), __cached__=None, __builtins__=builtins, __annotations__={})
    module.__loader__ = importlib.machinery.SourceFileLoader("__main__", str(script))
    if archive := pkgutil.get_importer(str(script)):
        sys.path.insert(0, str(script))
        code = archive.get_code("__main__")  # type: ignore[attr-defined]
    else:
        # Python imports from beside the file that a link leads to. A ConfigMap's update removes that folder.
        sys.path[:0] = dict.fromkeys([str(script.resolve().parent), str(script.parent)])
        with script.open("rb") as file:
            code = pkgutil.read_code(file) or compile(script.read_bytes(), str(script), "exec", dont_inherit=True)
    sys.modules["__main__"] = module
    exec(code, vars(module))


def _forget_this_package() -> None:
    """Let the trainer import the copy of this package that is in its own image, which may be of another release.

    The two copies then have only the channel's wire format in common, and that is the same in every release.
    """
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
