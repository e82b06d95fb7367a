"""`qlorajob data` shows a job's examples as the model will see them."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from qlorajob.cli.errors import UsageError
from qlorajob.cli.job_file import JobFile
from qlorajob.cli.volumes import jobs_with_volumes
from qlorajob.client import stand_ins
from qlorajob.local import machine
from qlorajob.planning import resolve


def main(manifest_file: str, volume_flags: Sequence[str], examples: int) -> int:
    with jobs_with_volumes(manifest_file, volume_flags) as (jobs, volumes):
        return jobs.in_turn(lambda index: _preview(jobs, index, volumes, examples))


def _preview(jobs: JobFile, index: int, volumes: Mapping[str, Path], examples: int) -> int:
    spec, about_model = stand_ins.with_existing_model(jobs, index, volumes)
    spec, about_adapter = stand_ins.without_missing_adapter(jobs, index, spec, volumes)
    sources = (f"{path}.uri" for path in (spec.dataset.sources() if spec.dataset else ()))
    try:
        located = machine.locations(spec, volumes, ["model.uri", "model.adapter", *sources])
        machine.require_packages(["transformers"])
    except machine.CannotRunHere as error:
        raise UsageError(str(error)) from error
    plan = resolve.plan(spec, located)
    if plan is None:
        raise UsageError("a job with spec.script reads its data in its own way")
    for note in (*about_model, *about_adapter):
        print(note, flush=True)
    # The preview runs in its own process, because this package never imports the training stack.
    command = [sys.executable, "-m", "qlorajob_trainer.preview", str(examples)]
    environment = {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **os.environ,
        "PYTHONIOENCODING": f"{sys.stdout.encoding}:backslashreplace",
    }
    code = subprocess.run(command, input=plan.model_dump_json().encode(), env=environment).returncode
    return code if code >= 0 else 128 - code
