"""Users' own scripts under the real supervisor and launcher."""

import ast
import json
import subprocess
import sys
from importlib import metadata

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
        ("printed_error_then_sigkill", "Killed", {}),
        ("silent_exit", "Unknown", {}),
        ("segfault", "NativeCrash", {"pods": 1, "processesPerPod": 2, "launcher": "accelerate"}),
        ("exception_then_hang", "UserCodeError", {}),
        ("printed_error_then_flood", "GpuOutOfMemory", {}),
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
    assert "never entered collective 4 (all_reduce)" in failure["message"]
    assert any(f"faults.py:{jobs.line_of(line) + offset} " in failure["message"] for offset in (0, fault == "spin"))


def test_a_hang_is_put_down_to_the_fatal_line_before_it(tmp_path):
    failure = run(tmp_path, "fatal_line_then_silence", failurePolicy=IMPATIENT)["failure"]
    assert (failure["reason"], failure["rank"]) == ("SharedMemoryExhausted", 1)


def test_a_rank_that_skips_a_collective_is_named_with_it(tmp_path):
    failure = run(tmp_path, "skip_to_a_barrier", failurePolicy=IMPATIENT)["failure"]
    assert (failure["reason"], failure["rank"]) == ("CollectiveTimeout", 1)
    assert "entered barrier as collective 4, where rank 0 entered all_reduce." in failure["message"]
    assert failure["userLine"] == f"{jobs.FAULTS}:{jobs.line_of('the skipping line')}"


def test_collectives_of_different_sizes_are_not_taken_for_a_crash(tmp_path):
    failure = run(tmp_path, "reduce_another_size", failurePolicy=IMPATIENT)["failure"]
    assert (failure["reason"], "different collectives" in failure["message"]) == ("CollectiveTimeout", True)


@pytest.mark.parametrize(
    ("fault", "distributed"),
    [
        ("desert", {}),
        ("desert_silently", {"pods": 1, "processesPerPod": 2}),
        pytest.param("desert", {"pods": 1, "processesPerPod": 3}, marks=pytest.mark.long),
        pytest.param("desert_silently", {}, marks=pytest.mark.long),
    ],
)
def test_a_rank_that_exits_with_0_too_early_is_the_culprit(tmp_path, fault, distributed):
    failure = run(tmp_path, fault, distributed=distributed)["failure"]
    assert (failure["reason"], failure["rank"]) == ("RankStalled", distributed.get("processesPerPod", 2) - 1)
    assert "it exited with code 0" in failure["message"]
    assert "never entered collective 4 (all_reduce)" in failure["message"]
    line = f"{jobs.FAULTS}:{jobs.line_of('the deserting line')}"
    assert failure.get("userLine") == (line if fault == "desert" else None)


def test_a_verdict_has_the_library_its_version_the_function_the_line_and_the_step(tmp_path):
    failure = run(tmp_path, "misuse_a_library")["failure"]
    expected = {
        "reason": "InvalidArguments",
        "library": "torch",
        "libraryVersion": metadata.version("torch"),
        "function": "__init__",
        "userLine": f"{jobs.FAULTS}:{jobs.line_of('the misusing line')}",
        "phase": "training",
        "step": 4,
    }
    assert {name: failure.get(name) for name in expected} == expected


def test_a_keyword_that_a_library_lacks_names_that_library(tmp_path):
    failure = run(tmp_path, "call_with_an_old_keyword")["failure"]
    assert failure["reason"] == "DependencyMismatch"
    assert f"accelerate {metadata.version('accelerate')}" in failure["message"]


def test_two_packages_that_do_not_fit_are_named_with_the_requirement_they_break(tmp_path):
    packages = {
        "tuner": ("0.3", "Requires-Dist: engine>=2\n", "import engine\ndef tune(): engine.start(fast=True)"),
        "engine": ("1.4", "", "def start(): pass"),
    }
    for name, (version, requirements, code) in packages.items():
        (about := tmp_path / f"site-packages/{name}-{version}.dist-info").mkdir(parents=True)
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}")
        (about.parent / f"{name}.py").write_text(code)
    (script := tmp_path / "train.py").write_text("import tuner\ntuner.tune()")
    pod = {"env": [{"name": "PYTHONPATH", "value": str(tmp_path / "site-packages")}]}
    job = jobs.script_job("old", f"file://{script}", distributed={"pods": 1}, pod=pod)
    failure = jobs.run(job, tmp_path, warm=True)["failure"]
    assert failure["message"].startswith("Rank 0: tuner 0.3 and engine 1.4 do not fit together (TypeError: start() ")
    assert failure["evidence"][-1] == "tuner 0.3 requires engine>=2, and 1.4 is installed"


def test_printed_text_alone_never_ends_a_job(tmp_path):
    """The sleep outlasts the supervisor's first report that the pod is idle."""
    assert run(tmp_path, "harmless_words_then_sleep", "14")["phase"] == "Succeeded"


def test_a_secret_stays_out_of_the_status_and_the_log_whatever_its_name_and_spelling(tmp_path, monkeypatch):
    values = {
        "ORDINARY": 'co"rr\\ect\thörse',
        "PGPASSWORD": "batt3ry",
        "DB_PASS": "st4ple",
        "OPENAI_APIKEY": "wordsonly",
    }
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    pod = {"env": [{"name": "ORDINARY", "valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}]}
    job = jobs.script_job("leak", f"file://{jobs.FAULTS}", "leak", *values, pod=pod)
    status, log = jobs.start(job, tmp_path, warm=True).communicate()
    assert json.loads(status)["failure"]["message"].count("[redacted]") == 9
    assert not [part for part in ("rr\\", "ect\t", "ect\\", *list(values.values())[1:]) if part in status + log]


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
