"""`qlorajob run` runs a job on this machine."""

import json
import sys
from collections.abc import Sequence

from qlorajob.api.status import Phase, Status
from qlorajob.cli import text
from qlorajob.cli.errors import UsageError
from qlorajob.cli.volumes import job_with_volumes
from qlorajob.lifecycle import events
from qlorajob.local.machine import CannotRunHere
from qlorajob.local.runner import Runner


def main(manifest_file: str, volume_flags: Sequence[str], output_format: str) -> int:
    with job_with_volumes(manifest_file, volume_flags) as (job, volumes):
        try:
            status = Runner(job, volumes, _show_change, _show_output).run()
        except CannotRunHere as error:
            raise UsageError(str(error)) from error
    summary = text.outcome(status) if status.finished else "Stopped between two attempts. Run it again to resume."
    print(json.dumps(status.to_wire(), indent=2) if output_format == "json" else summary)
    return 0 if status.phase is Phase.SUCCEEDED else 1


def _show_change(before: Status, after: Status) -> None:
    if after.progress and after.progress.step != (before.progress.step if before.progress else None):
        print(text.progress(after.progress), file=sys.stderr)
    for event in events.between(before, after):
        if not after.finished or event.reason in after.corrections:  # the summary reports how the job ended
            print(f"{event.reason}: {event.message}", file=sys.stderr)


def _show_output(pod: str, line: str) -> None:
    print(f"[{pod}] {line}", file=sys.stderr)
