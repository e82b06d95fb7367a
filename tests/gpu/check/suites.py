"""The tests of tests/gpu, as parts."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from tests.support import jobs


def training(options):
    yield from _run("test_gpu_training.py", options, *_several_at_once())


def recipes(options):
    yield from _run("test_gpu_recipes.py", options, *_several_at_once())


def faults(options):
    yield from _run("test_gpu_faults.py", options)


def _several_at_once():
    """The models are tiny, so several share the GPUs."""
    workers = min(4, len(os.sched_getaffinity(0)) // 4)
    return ["--numprocesses", str(workers)] if workers > 1 else []


def _run(file, options, *arguments):
    report = options.work / "junit.xml"
    mode = "--require-gpu" if options.device == "cuda" else "--rehearse"
    command = [sys.executable, "-m", "pytest", f"tests/gpu/{file}", mode, "-v", "--tb=short", f"--junitxml={report}"]
    code = subprocess.run([*command, "--disable-warnings", *arguments], cwd=jobs.ROOT).returncode
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        ending = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
        outcomes[case.get("name")] = "passed" if ending is None else f"{ending.tag}: {ending.get('message')[:500]}"
    yield "tests", outcomes
    if code:
        sys.exit(code)
