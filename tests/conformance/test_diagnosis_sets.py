import shlex
import subprocess
import sys

import pytest

from tests.support.jobs import QLORAJOB


@pytest.mark.parametrize(
    "index",
    ["reports/index.jsonl", "diagnosis/runs/index.jsonl", "diagnosis/symptoms.jsonl", "diagnosis/situations.jsonl"],
)
def test_every_case_is_right(shared, index):
    command = shlex.join([QLORAJOB, "diagnose", "--output", "json"])
    arguments = [shared / "diagnosis/score.py", shared / index, "--all-shapes", "--command", command]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
