"""The warm parent, which most other tests here rely on to be both quick and true to a cold start."""

import json

import pytest

from tests.support import jobs

SCRIPT = """
import json, os, pathlib, sys
seen = {"preloaded": "torch" in sys.modules, "project": "qlorajob" in sys.modules, "leads": os.getsid(0) == os.getpid()}
import psutil, torch
seen |= {"ancestors": [each.pid for each in psutil.Process().parents()[:3]], "random": torch.rand(1).item()}
pathlib.Path(f"rank-{os.environ['RANK']}").write_text(json.dumps(seen))
"""


@pytest.mark.parametrize(("variable", "preloaded"), [("ANY_NAME", True), ("TORCH_SHOW_CPP_STACKTRACES", False)])
def test_ranks_are_real_descendants_and_start_warm_unless_an_import_reads_their_variable(tmp_path, variable, preloaded):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    spec = {"distributed": {"pods": 1, "processesPerPod": 2}, "pod": {"env": [{"name": variable, "value": "0"}]}}
    process = jobs.start(jobs.script_job("warm", f"file://{script}", **spec), tmp_path, warm=True)
    assert jobs.finish(process)["phase"] == "Succeeded"
    first, second = (json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(2))
    assert first.pop("random") != second.pop("random")
    assert first == second
    command = first.pop("ancestors")[2]  # above the launcher and the supervisor
    assert (command, first) == (process.pid, {"preloaded": preloaded, "project": False, "leads": True})
