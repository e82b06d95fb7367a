"""Users' own scripts under the real supervisor and launcher."""

import ast
import json
import subprocess
import sys

import pytest

from tests.support import jobs

IMPATIENT = {"stallTimeoutSeconds": 5}


def run(tmp_path, *args, **spec):
    return jobs.run(jobs.script_job("script", f"file://{jobs.FAULTS}", *args, **spec), tmp_path, warm=True)


@pytest.mark.long
def test_the_example_fails_as_it_says():
    failure = json.loads(jobs.cli("run", jobs.ROOT / "examples/ready-twice.yaml", "-o", "json").stdout)["failure"]
    assert failure["reason"] == "ReentrantCheckpointing"
    assert "use_reentrant=False" in failure["fix"]


def test_a_script_gets_its_arguments_as_written(tmp_path):
    arguments = ["--m", "$(HOME) $HOME", "{podIndex}", 'it\'s "é"\n', ""]
    status = run(tmp_path, "echo", *arguments, output={"uri": "file:///a b"})
    assert (status["phase"], status["progress"]) == ("Succeeded", {"step": 4})
    assert ast.literal_eval((tmp_path / "echo").read_text()) == [arguments, "/a b", "__main__", str(jobs.FAULTS.parent)]


@pytest.mark.parametrize(
    ("fault", "reason", "distributed"),
    [
        ("sigkill", "HostOutOfMemory", {}),
        ("silent_exit", "Unknown", {}),
        ("segfault", "NativeCrash", {"pods": 1, "processesPerPod": 2, "launcher": "accelerate"}),
        ("exception_then_hang", "UserCodeError", {}),
        ("printed_error_then_flood", "GpuOutOfMemory", {}),
        ("fatal_line_then_silence", "SharedMemoryExhausted", {}),
    ],
)
def test_a_fault_on_one_rank_is_traced_to_it(tmp_path, fault, reason, distributed):
    flood = {"env": [{"name": "FLOOD_MEGABYTES", "value": "3"}]}  # the command reads a log's last MiB
    failure = run(tmp_path, fault, distributed=distributed, pod=flood)["failure"]
    assert (failure["reason"], failure["rank"]) == (reason, 1)


@pytest.mark.parametrize(("fault", "line"), [("spin", "spinning line"), ("hang_holding_the_gil", "locked line")])
def test_a_hang_is_traced_to_its_line(tmp_path, fault, line):
    failure = run(tmp_path, fault, failurePolicy=IMPATIENT, distributed={"pods": 1, "processesPerPod": 2})["failure"]
    assert (failure["reason"], failure["rank"]) == ("RankStalled", 1)
    assert any(f"faults.py:{jobs.line_of(line) + offset} " in failure["message"] for offset in (0, fault == "spin"))


@pytest.mark.parametrize("work", ["slow_work", "quiet_steps"])
def test_slow_or_quiet_work_is_not_a_hang(tmp_path, work):
    assert run(tmp_path, work, "9", failurePolicy=IMPATIENT)["phase"] == "Succeeded"


def test_printed_text_cannot_forge_a_status_or_leak_into_it(tmp_path):
    status = run(tmp_path, "forgery", pod={"env": [{"name": "MY_TOKEN", "value": "plainwordsonly"}]})
    failure = status["failure"]
    assert (failure["reason"], failure["rank"], status["progress"]["step"]) == ("UserCodeError", 1, 3)
    assert "<b>{{ x }}</b>" in failure["message"]
    assert failure["message"].isprintable()
    assert not [secret for secret in ("plainwordsonly", "hunter22") if secret in json.dumps(status)]


def test_a_crash_that_passes_is_retried(tmp_path):
    status = run(tmp_path, "fail_once", str(tmp_path / "marker"), failurePolicy={"maxRetries": 1})
    assert (status["phase"], status["attempt"], status["attempts"][0]["failure"]["reason"]) == (
        "Succeeded",
        2,
        "NativeCrash",
    )


def test_ranks_that_spin_behind_a_collective_before_step_one_are_found_to_hang(tmp_path):
    script = f"file://{jobs.FAULTS.with_name('stuck_before_step_one.py')}"
    job = jobs.script_job("stuck", script, failurePolicy={"stallTimeoutSeconds": 5})
    failure = jobs.run(job, tmp_path, warm=True)["failure"]
    assert (failure["reason"], failure["rank"]) == ("RankStalled", 1)
    assert failure["evidence"][-1].startswith("rank 0 waits at")


def test_a_script_that_ends_on_a_collective_succeeds_and_keeps_what_it_wrote(tmp_path):
    script = f"file://{jobs.FAULTS.with_name('ends_on_a_collective.py')}"
    assert jobs.run(jobs.script_job("ending", script), tmp_path)["phase"] == "Succeeded"
    assert [path.read_text() for path in tmp_path.glob("result-*")] == ["whole", "whole"]


def test_a_scripts_threads_and_exit_handlers_write_what_they_do_under_plain_python(tmp_path):
    (script := tmp_path / "link.py").symlink_to(jobs.FAULTS.with_name("like_python.py"))
    (plain := tmp_path / "plain").mkdir()
    subprocess.run([sys.executable, script, "a b"], cwd=plain, check=True)
    job = jobs.script_job("saving", f"file://{script}", "a b", distributed={"pods": 1})
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    for name in ("from-thread", "at-exit"):
        assert (tmp_path / name).read_bytes() == (plain / name).read_bytes() != b""
