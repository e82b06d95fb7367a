"""Today's operator code drives the real supervisor and trainer of the last release, which it takes from git.

tests/unit/test_plan_versions.py checks the same promises quickly, from what that release printed.
"""

import io
import signal
import subprocess
import tarfile
import time

import psutil
import pytest

from qlorajob.local import process_pod, runner
from tests.support import jobs, processes

RELEASE = "60becc7"
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE, "image", "operator"], cwd=jobs.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder


@pytest.fixture
def run_released(release, training, tmp_path, monkeypatch):
    """Run a job on the released trainer, under the released supervisor or today's."""
    variables = [{"name": "PYTHONPATH", "value": f"{release}/image:{release}/operator"}]

    def run(supervisor, on_status=lambda *_: None, **spec):
        if supervisor == "released":
            for module in (process_pod, runner):
                monkeypatch.setattr(module, "SUPERVISOR_FOLDER", release / "image/qlorajob_supervisor")
        job = training(tmp_path / "out", **{"pod": {"env": variables}} | spec)
        running = runner.Runner(job, {}, lambda _, line: print(line))
        while not running.step():
            on_status(running.status)
            time.sleep(runner.TICK_SECONDS)
        return running.status

    return run


def own_process(last_part):
    """Find the process that this test has started whose script's path ends like that."""
    children = psutil.Process().children(recursive=True)
    return [each for each in children if any(word.endswith(last_part) for word in processes.command_of(each.pid))][-1]


def test_a_pinned_job_is_stopped_then_healed_and_then_succeeds(run_released, tmp_path):
    faults = {1: ("qlorajob_supervisor", signal.SIGTERM), 2: ("rank_main.py", signal.SIGKILL)}

    def disturb(status):
        attempt = status.attempts[-1]
        if attempt.number in faults and (attempt.last_step or 0) > (attempt.from_step or 0):
            name, number = faults.pop(attempt.number)
            own_process(name).send_signal(number)

    long = {"epochs": None, "maxSteps": 150, "batchSize": 8, "microBatchSize": 4, "checkpointEverySteps": 1000}
    status = run_released("released", disturb, training=long, failurePolicy={"maxRetries": 2})
    stopped, killed, last = status.attempts
    assert (status.phase, stopped.failure.reason, killed.failure.reason) == (
        "Succeeded",
        "Terminated",
        "HostOutOfMemory",
    )
    assert 0 < stopped.checkpoint_step == killed.from_step == last.from_step < 150
    assert (last.micro_batch_size, last.last_step) == (2, 150)
    report = jobs.report_in(tmp_path / "out")
    assert "optimisationsDropped" not in report, "today's trainer ran, and not the released one"
    assert status.result.eval_loss_after == report["evalLossAfter"] < report["evalLossBefore"]


def test_a_released_trainer_runs_under_todays_supervisor(run_released, tmp_path):
    status = run_released("today's", distributed={"processesPerPod": 2, "strategy": "zero2"})
    assert (status.phase, status.progress.step, status.result.rows_read) == ("Succeeded", 6, 160)
    assert "optimisationsDropped" not in jobs.report_in(tmp_path / "out")


def test_todays_supervisor_passes_on_the_reason_that_a_released_trainer_gives(run_released):
    failure = run_released("today's", lora={"targetModules": ["nowhere"]}).failure
    assert (failure.reason, "nowhere" in failure.message) == ("LoraTargetNotFound", True)


@pytest.mark.parametrize("supervisor", ["released", "today's"])
def test_a_released_trainer_refuses_a_newer_setting_by_name(run_released, supervisor):
    status = run_released(supervisor, training={"compile": True}, failurePolicy={"maxRetries": 3})
    assert (status.phase, status.failure.reason, status.attempt) == ("Failed", "ImageTooOld", 1)
    assert status.failure.message.endswith("does not know these settings or their values: training.compile.")


def test_todays_trainer_runs_under_a_pinned_supervisor(run_released, tmp_path):
    status = run_released("released", pod={"env": []})
    assert (status.phase, status.progress.step, status.result.rows_read) == ("Succeeded", 6, 160)
    assert "microBatchTokens" in jobs.report_in(tmp_path / "out")
