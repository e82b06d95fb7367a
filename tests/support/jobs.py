"""Manifests, and `qlorajob` as a user calls it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from qlorajob.api.manifest import documents
from qlorajob.render.launch import CPU_ALLOCATOR
from tests.support import warm_runpy

ROOT = Path(__file__).parents[2]
QLORAJOB = shutil.which("qlorajob", path=Path(sys.executable).parent) or shutil.which("qlorajob")
TICKETS = ROOT / "examples/data/tickets.jsonl"
# Requests that let many pods fit on a node at once.
SMALL_PODS = {"pod": {"resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}}
FAULTS = Path(__file__).with_name("faults.py")


def merged(base, changes):
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    return {
        key: value
        for key, value in (base | {k: merged(base.get(k), v) for k, v in changes.items()}).items()
        if value is not None
    }


def manifest(name="job", **spec):
    """The smallest valid job. None removes a field."""
    base = {
        "model": {"uri": "acme/base"},
        "dataset": {"uri": "pvc://demo/rows.jsonl"},
        "output": {"uri": "pvc://demo/out"},
    }
    return {
        "apiVersion": "qlorajob.dev/v1alpha1",
        "kind": "QLoraJob",
        "metadata": {"name": name},
        "spec": merged(base, spec),
    }


def tiny_training(name, model, data, output, /, **spec):
    """144 rows in steps of 50, so that each epoch ends in a short step which no number of ranks divides evenly."""
    base = {
        "model": {"uri": model},
        "dataset": {"uri": data, "evalFraction": 0.1},
        "output": {"uri": output},
        "lora": {"rank": 4},
        "training": {"epochs": 2, "batchSize": 50, "microBatchSize": 25, "learningRate": 0.01},
        "distributed": {"gpusPerPod": 0},
        "failurePolicy": {"maxRetries": 0},
    }
    return manifest(name, **merged(base, spec))


def script_job(name, uri, *args, **spec):
    base = {
        **dict.fromkeys(("model", "dataset", "output")),
        "script": {"uri": uri, "args": list(args)},
        "distributed": {"pods": 2, "gpusPerPod": 0},
        "failurePolicy": {"maxRetries": 0, "remediate": False},
    }
    return manifest(name, **(dict.fromkeys(("model", "dataset", "output")) | merged(base, spec)))


def example_objects(name):
    return documents((ROOT / f"examples/{name}.yaml").read_bytes())


def example(name):
    return example_objects(name)[-1]


def line_of(words):
    """The number of the line in faults.py that holds `words`."""
    return next(number for number, line in enumerate(FAULTS.read_text().splitlines(), 1) if words in line)


def cli(*arguments, **options):
    return subprocess.run([QLORAJOB, *map(str, arguments)], capture_output=True, text=True, **options)


def start(job, folder, *arguments, beside=(), warm=None):
    """Start `qlorajob run`. Unless `warm` says otherwise, only the trainer on the CPU with a local model starts warm.

    See warm_runpy. A script that needs the guard must start cold, as the guard patches libraries on their import.
    """
    path = folder / f"{job['metadata']['name']}.yaml"
    path.write_text(yaml.safe_dump_all([*beside, job]))
    command = [QLORAJOB, "run", path, "--output", "json", *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": folder}
    distributed, is_script = job["spec"].get("distributed", {}), "script" in job["spec"]
    if warm is None:
        warm = not is_script and distributed.get("gpusPerPod") == 0 and job["spec"]["model"]["uri"].startswith("file:")
    if not warm:
        return subprocess.Popen(command, **options)
    is_zero = distributed.get("strategy", "ddp") != "ddp"
    if is_script and not is_zero:
        return warm_runpy.popen(warm_runpy.TORCH, {"DS_ACCELERATOR": "cpu"}, command, **options)
    modules = warm_runpy.DEEPSPEED if is_zero else warm_runpy.TRAINER
    variables = {"DS_ACCELERATOR": "cpu", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", **CPU_ALLOCATOR}
    return warm_runpy.popen(modules, variables, command, **options)


class Ending(dict):
    """A job's last status. `library_warnings` has those lines of its log."""


def library_warnings_in(log):
    lines = re.findall(r".*(?:Warning\b|WARNING|deprecated|will be cast).*", log)
    return [line for line in lines if not re.search("qlorajob: Warning:|TrainingWarning|^Warning: In ", line)]


def finish(process):
    output, log = process.communicate()
    print(log[-20_000:])
    status = Ending(json.loads(output))
    status.library_warnings = library_warnings_in(log)
    assert process.returncode == (0 if status["phase"] == "Succeeded" else 1)
    return status


def run(job, folder, *arguments, **options):
    return finish(start(job, folder, *arguments, **options))


def rewind(output, step):
    """As if the job had died after that step's checkpoint."""
    (output / "report.json").unlink()
    for folder in (output / "adapter", *(output / "checkpoints").iterdir()):
        if not folder.name.startswith("step-") or int(folder.name[5:]) > step:
            shutil.rmtree(folder)


def report_in(output):
    return json.loads((output / "report.json").read_text())
