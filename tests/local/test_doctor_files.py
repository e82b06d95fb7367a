"""The script with which `qlorajob doctor` tries a claim, on mounts that lack some operations."""

import json
import subprocess
import sys

import pytest

from qlorajob.doctor.judge import files
from qlorajob.doctor.judge.claims import ClaimUse
from tests.support import mounts
from tests.support.jobs import ROOT


@pytest.mark.parametrize(
    ("lacks", "expected"),
    [
        (mounts.KINDS["cifs"], [("passed", "It cannot chmod, which")]),
        (mounts.KINDS["gcsfuse"], [("passed", "chmod, rename, delete.")]),
        (mounts.KINDS["mountpoint"], [("passed", "cannot overwrite or chmod or rename"), ("warning", "model cache")]),
        (["delete"], [("failed", "cannot delete")]),
    ],
)
def test_what_a_mount_lacks_is_named(tmp_path, lacks, expected):
    with mounts.stand_in(tmp_path, *lacks) as mount:
        request = {"root": str(mount), "read": [], "write": ["hub"], "report": str(tmp_path / "report")}
        script = ROOT / "operator/qlorajob/doctor/scripts/try_files.py"
        subprocess.run([sys.executable, script, json.dumps(request)], check=True)
    ended = {"terminated": {"exitCode": 0, "message": (tmp_path / "report").read_text()}}
    pod = {"status": {"containerStatuses": [{"name": "trainer", "state": ended}]}}
    results = files.trial(ClaimUse("c", written=["hub"], caches=["hub"]), pod, [], 5)
    for result, (grade, words) in zip((each for each in results if "free" not in each.message), expected, strict=True):
        assert (result.grade, words in result.message) == (grade, True), result
    assert any(path.is_file() for path in (tmp_path / "backing").rglob("*")) == ("delete" in lacks)
