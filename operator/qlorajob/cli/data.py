"""`qlorajob data` shows a job's examples as the model will see them."""

import os
import subprocess
import sys
from collections.abc import Sequence

from qlorajob.cli.errors import UsageError
from qlorajob.cli.volumes import job_with_volumes
from qlorajob.local import machine
from qlorajob.planning import resolve
from qlorajob.planning.validation import validate


def main(manifest_file: str, volume_flags: Sequence[str], examples: int) -> int:
    with job_with_volumes(manifest_file, volume_flags) as (manifest, volumes):
        spec = validate(manifest).spec
        try:
            located = machine.locations(spec, volumes, ["model.uri", "dataset.uri"])
            machine.require_packages(["transformers"])
        except machine.CannotRunHere as error:
            raise UsageError(str(error)) from error
        plan = resolve.plan(spec, located)
        if plan is None:
            raise UsageError("a job with spec.script reads its data in its own way")
        # The preview runs in its own process, because this package never imports the training stack.
        command = [sys.executable, "-m", "qlorajob_trainer.preview", str(examples)]
        environment = {
            "HF_HUB_DISABLE_TELEMETRY": "1",
            **os.environ,
            "PYTHONIOENCODING": f"{sys.stdout.encoding}:backslashreplace",
        }
        return subprocess.run(command, input=plan.model_dump_json().encode(), env=environment).returncode
