"""Going on from a checkpoint, in real processes."""

import json
import os
import shutil
import signal

import psutil
import pytest

from tests.support import jobs
from tests.support.cluster import eventually

SAVING = {"checkpointEverySteps": 2, "keepCheckpoints": 3}


@pytest.mark.parametrize(
    "splits",
    [
        [{"strategy": "zero3", "processesPerPod": 3}, {"strategy": "zero2", "pods": 2}],
        pytest.param([{"strategy": "zero2", "pods": 2}, {"strategy": "zero2", "pods": 2}], marks=pytest.mark.long),
        pytest.param(
            [{"strategy": "zero3", "pods": 2, "offload": "all"}, {"strategy": "zero3", "pods": 2}],
            marks=pytest.mark.long,
        ),
        pytest.param([{"strategy": "zero1", "launcher": "accelerate"}, {}], marks=pytest.mark.long),
    ],
)
def test_a_checkpoint_resumes_exactly_under_any_strategy_and_number_of_ranks(training, one_process, tmp_path, splits):
    output = shutil.copytree(one_process, tmp_path / "out")
    for step, distributed in zip((2, 4), splits, strict=True):
        jobs.rewind(output, step)
        status = jobs.run(training(output, distributed=distributed, training=SAVING), tmp_path)
        assert status["attempts"][0]["fromStep"] == step
        report, expected = jobs.report_in(output), jobs.report_in(one_process)
        assert report["losses"] == pytest.approx(expected["losses"], abs=1e-4)
        assert report["evalLossAfter"] == pytest.approx(expected["evalLossAfter"], abs=1e-4)


def test_a_job_that_died_after_its_last_checkpoint_makes_no_further_step(training, one_process, tmp_path):
    output = shutil.copytree(one_process, tmp_path / "out")
    jobs.rewind(output, 6)
    assert jobs.run(training(output), tmp_path)["phase"] == "Succeeded"
    for key in ("losses", "evalLossAfter"):
        assert jobs.report_in(output)[key] == pytest.approx(jobs.report_in(one_process)[key], abs=1e-6)
    assert json.loads((output / "adapter/adapter_config.json").read_text())["r"] == 4


@pytest.mark.parametrize("step", [4, pytest.param(6, marks=pytest.mark.long)])
def test_an_attempt_that_is_seen_only_after_its_end_is_recorded_whole(training, one_process, tmp_path, step):
    output = shutil.copytree(one_process, tmp_path / "out")
    jobs.rewind(output, step)
    process = jobs.start(training(output, training=SAVING | {"microBatchSize": 4}), tmp_path)

    def supervisors():
        return [child for child in psutil.Process(process.pid).children() if os.getsid(child.pid) == child.pid]

    (supervisor,) = eventually(supervisors)
    process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: supervisor.status() == psutil.STATUS_ZOMBIE)
    finally:
        process.send_signal(signal.SIGCONT)
    (attempt,) = jobs.finish(process)["attempts"]
    expected = {"fromStep": step, "lastStep": 6, "checkpointStep": 6, "microBatchSize": 4}
    assert {name: attempt.get(name) for name in expected} == expected
