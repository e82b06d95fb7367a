"""`qlorajob run` runs a file's jobs on this machine, one after another."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from qlorajob.api.status import Phase, Status
from qlorajob.cli import text
from qlorajob.cli.errors import UsageError
from qlorajob.cli.job_file import JobFile
from qlorajob.cli.volumes import jobs_with_volumes
from qlorajob.lifecycle import events
from qlorajob.local import machine
from qlorajob.local.runner import TICK_SECONDS, Runner
from qlorajob.planning.chains import Need
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate


def main(manifest_file: str, volume_flags: Sequence[str], output_format: str) -> int:
    as_json, statuses = output_format == "json", dict[str, Status]()
    with jobs_with_volumes(manifest_file, volume_flags) as (jobs, volumes):
        for index in _checked_order(jobs, volumes) if jobs.has_several else [0]:
            jobs.announce(index, sys.stderr if as_json else sys.stdout)
            runner = Runner(jobs.manifests[index], volumes, _show_output)
            status = statuses[jobs.name(index)] = _run(runner, volumes, jobs.needs(index))
            jobs.record(index, status)
            if not as_json:
                stopped = "Stopped between two attempts. Run it again to resume."
                print(text.outcome(status) if status.finished else stopped, flush=True)
            if runner.interrupts:
                break
    if as_json:
        by_name = {name: each.to_wire() for name, each in statuses.items()}
        print(json.dumps(by_name if jobs.has_several else status.to_wire(), indent=2))
    return 0 if sum(each.phase is Phase.SUCCEEDED for each in statuses.values()) == len(jobs.manifests) else 1


def _run(runner: Runner, volumes: Mapping[str, Path], needs: Sequence[Need]) -> Status:
    """Run a job until it has finished or a signal has stopped it, and return its last status."""

    def interrupt(*_: object) -> None:
        runner.interrupts += 1

    try:
        with contextlib.suppress(InvalidJob):  # the runner turns that into a status
            machine.check(validate(runner.manifest).spec, volumes)
    except machine.CannotRunHere as error:
        raise UsageError(str(error)) from error
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)
    while True:
        before, is_over = runner.status, runner.step(needs)
        _show_change(before, runner.status)
        if is_over:
            return runner.status
        time.sleep(TICK_SECONDS)


def _checked_order(jobs: JobFile, volumes: Mapping[str, Path]) -> list[int]:
    """Return the order to run the jobs in. A mistake in the last job is found now, and not after the others' hours."""
    order, names = jobs.in_order(), [jobs.name(index) for index in jobs.indexes]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise UsageError(f"two of the jobs have the name {name}")
        try:
            machine.check(jobs.validated(index).spec, volumes)
        except machine.CannotRunHere as error:
            raise UsageError(f"{name}: {error}") from error
    return order


def _show_change(before: Status, after: Status) -> None:
    if after.progress and _news(after) != _news(before):
        print(text.progress(after.progress), file=sys.stderr)
    for event in events.between(before, after):
        if not after.finished or event.reason in after.corrections:  # the summary reports how the job ended
            print(f"{event.reason}: {event.message}", file=sys.stderr)


def _news(status: Status) -> tuple[int, float | None] | None:
    """Return the figures whose change deserves a line. A held-out loss may come after its step's own line."""
    return (status.progress.step, status.progress.eval_loss) if status.progress else None


def _show_output(pod: str, line: str) -> None:
    print(f"[{pod}] {line}", file=sys.stderr)
