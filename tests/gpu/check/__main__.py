"""Qualifies this host's GPUs for the trainer, with no network and no weights, and writes what it finds to one file."""

import argparse
import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.gpu.check.results import Results

# The most telling first. Each names a module and its generator of figures.
PARTS = {
    "fast-paths": "fast_paths.each_against_plain",
    "training": "suites.training",
    "speed-8b": "speed.with_checkpointing",
    "recipes": "suites.recipes",
    "dpo-short-prompts": "speed.of_dpo_with_short_prompts",
    "dpo-long-prompts": "speed.of_dpo_with_long_prompts",
    "experts": "speed.of_experts",
    "faults": "suites.faults",
    "profile": "profile.one_step",
    "speed-8b-default": "speed.large_by_default",
    "speed-1b-default": "speed.small_by_default",
    "scaling": "speed.on_every_gpu",
    "compile": "fast_paths.compiled",
}
SECONDS_FOR_A_PART, SECONDS_TO_STOP = 510, 20
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
REHEARSAL = {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}


def parse():
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--results", type=Path, required=True, help="parts that are not run again stay in it")
    parser.add_argument("--trl-python", required=True, help="an interpreter that has TRL")
    parser.add_argument("--kernels", help="a folder with Triton and Liger, for a rehearsal where they are missing")
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)  # given to the process of one part
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, "host"}:
        parser.error(f"there is no part {min(unknown)}: the parts are {', '.join(PARTS)}")
    return options


def run_here(name, options, results):
    module, function = (PARTS | {"host": "host.describe"})[name].split(".")
    for key, figures in getattr(importlib.import_module(f"tests.gpu.check.{module}"), function)(options):
        print(f"{key}: {json.dumps(figures)}", flush=True)
        results.update(name, **{key: figures})


def run_apart(name, options, work, results):
    """A part has its own process, so that it gives its GPU's memory back and a crash or a hang ends only that part."""
    environment = os.environ | OFFLINE | (REHEARSAL if options.device == "cpu" else {})
    if (options.device, name) == ("cpu", "fast-paths"):
        paths = filter(None, [os.environ.get("PYTHONPATH"), options.kernels])
        environment |= {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(paths)}
    passed_on = ["--device", options.device, "--results", options.results, "--trl-python", options.trl_python]
    print(f"\n== {name}", flush=True)
    results.begin(name)
    started = time.monotonic()
    command = [sys.executable, "-m", __package__, name, *passed_on, "--work", work]
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            outcome = "failed" if process.wait(SECONDS_FOR_A_PART) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            stop(process)
    results.update(name, outcome=outcome, seconds=round(time.monotonic() - started))
    return outcome


def stop(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
        os.killpg(process.pid, signal.SIGKILL)


def main():
    options = parse()
    results = Results(options.results)
    if options.work:
        return run_here(options.parts[0], options, results)
    names = options.parts or [*PARTS]
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as work:
        if run_apart("host", options, work, results) != "passed":
            return "This host cannot run the check."
        failed = [name for name in names if run_apart(name, options, work, results) != "passed"]
    print(f"\n{results.summary(names)}\nThe figures are in {options.results}.")
    print(f"{len(names) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
