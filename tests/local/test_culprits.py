"""The built-in trainer finds the row or the rank that is at fault, and survives being killed."""

import json
import shutil
import time

import pytest
from safetensors.torch import load_file, save_file

from tests.support import jobs, models

POISONED_LINE = 101
ONE_POD = {"processesPerPod": 2}


def sabotaged(folder, fault):
    shutil.copy(jobs.FAULTS.with_name("sabotage.py"), folder / "sitecustomize.py")
    return {"env": [{"name": "PYTHONPATH", "value": str(folder)}, {"name": "SABOTAGE", "value": fault}]}


@pytest.fixture(scope="module")
def token():
    (only,) = models.tiny_tokenizer().encode("~")
    return only


@pytest.fixture
def dataset(tmp_path):
    """One row of these has a token that no other has."""
    lines = jobs.TICKETS.read_text().splitlines()
    lines[POISONED_LINE - 1] = lines[POISONED_LINE - 1].replace('"content": "', '"content": "~', 1)
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    return {"uri": f"file://{tmp_path}/rows.jsonl", "evalFraction": 0}


@pytest.fixture
def poisoned_model(tiny_model, token, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    weights = load_file(tiny_model / "model.safetensors")
    weights["model.embed_tokens.weight"][token] = float("nan")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return {"uri": f"file://{folder}"}


def assert_narrowed_to_the_row(failure, reason):
    assert (failure["reason"], failure["rows"]) == (reason, [f"rows.jsonl line {POISONED_LINE}"])
    assert failure["message"].endswith(f"It comes from rows.jsonl line {POISONED_LINE}.")
    assert failure["fix"].startswith("Correct or remove that row,")


@pytest.mark.parametrize(
    "distributed",
    [
        {"pods": 2},
        ONE_POD | {"strategy": "fsdp"},
        pytest.param({}, marks=pytest.mark.long),
        pytest.param(ONE_POD | {"strategy": "zero2"}, marks=pytest.mark.long),
        pytest.param(ONE_POD | {"strategy": "zero3"}, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_row_whose_loss_is_not_finite_is_named(training, poisoned_model, dataset, tmp_path, distributed):
    job = training(tmp_path / "out", model=poisoned_model, dataset=dataset, distributed=distributed)
    failure = jobs.run(job, tmp_path)["failure"]
    assert_narrowed_to_the_row(failure, "LossDiverged")
    assert f"loss is nan at step {failure['step']}." in failure["message"]


def test_a_held_out_row_is_named_too_and_no_traceback_buries_it(training, poisoned_model, dataset, tmp_path):
    job = training(
        tmp_path / "out", model=poisoned_model, dataset=dataset | {"evalFraction": 0.5}, training={"seed": 3}
    )
    status, log = jobs.start(job, tmp_path).communicate()
    failure = json.loads(status)["failure"]
    assert_narrowed_to_the_row(failure, "LossDiverged")
    assert failure["phase"] == "evaluation"
    assert "Traceback" not in log
    assert log.endswith("] qlorajob: rank 0 failed with LossDiverged: the held-out loss is nan\n")
    assert json.loads(jobs.cli("diagnose", "-", "-o", "json", input=log).stdout)["reason"] == "LossDiverged"


@pytest.mark.parametrize(
    ("fault", "reason", "strategy"),
    [
        ("exception", "ShapeMismatch", "ddp"),
        ("gradient", "LossDiverged", "ddp"),
        pytest.param("exception", "ShapeMismatch", "zero2", marks=pytest.mark.long),
        pytest.param("gradient", "LossDiverged", "zero2", marks=pytest.mark.long),
    ],
)
def test_a_replay_finds_the_row_that_fails_a_pass(training, dataset, token, tmp_path, fault, reason, strategy):
    pod, distributed = sabotaged(tmp_path, f"{fault} {token}"), ONE_POD | {"strategy": strategy}
    status = jobs.run(training(tmp_path / "out", dataset=dataset, pod=pod, distributed=distributed), tmp_path)
    assert_narrowed_to_the_row(status["failure"], reason)


def test_a_crash_names_the_rows_of_its_pass_and_is_the_jobs_own_if_it_follows_the_step(
    training, dataset, token, tmp_path
):
    pod, small = sabotaged(tmp_path, f"segfault {token}"), {"microBatchSize": 5}
    job = training(tmp_path / "out", dataset=dataset, pod=pod, training=small, failurePolicy={"maxRetries": 5})
    status = jobs.run(job, tmp_path)
    failure = status["failure"]
    assert (failure["reason"], status["attempt"], failure["function"]) == ("NativeCrash", 2, "sabotaged")
    assert (len(failure["rows"]), f"rows.jsonl line {POISONED_LINE}" in failure["rows"]) == (5, True)
    assert failure["message"].endswith(
        f"Attempt 1 crashed at step {failure['step']} too, so the fault is the job's own."
    )


@pytest.mark.parametrize(
    ("slow_rank", "distributed"),
    [
        (1, {"pods": 2}),
        (None, {"pods": 2}),
        pytest.param(0, ONE_POD | {"strategy": "fsdp"}, marks=pytest.mark.long),
        pytest.param(1, ONE_POD | {"strategy": "zero3"}, marks=pytest.mark.long),
        pytest.param(2, {"processesPerPod": 3, "strategy": "zero2"}, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_slow_rank_is_named_and_an_even_run_names_none(training, tmp_path, slow_rank, distributed):
    steps = {"epochs": None, "maxSteps": 16, "batchSize": 12}
    pod = sabotaged(tmp_path, f"slow {slow_rank}")
    process = jobs.start(training(tmp_path / "out", training=steps, pod=pod, distributed=distributed), tmp_path)
    status, log = process.communicate()
    (attempt,) = json.loads(status)["attempts"]
    assert (process.returncode, attempt.get("straggler", {}).get("rank")) == (0, slow_rank)
    assert log.count("Straggler: ") == log.count(f"Straggler: Rank {slow_rank} in tiny-1-") == (slow_rank is not None)


@pytest.mark.parametrize("victim", ["kill_rank 3", "kill_supervisor 6"])
def test_a_killed_job_ends_with_an_undisturbed_runs_losses(training, one_process, tmp_path, victim):
    spec = {"pod": sabotaged(tmp_path, victim), "training": {"checkpointEverySteps": 2}}
    status = jobs.run(training(tmp_path / "out", failurePolicy={"maxRetries": 1}, **spec), tmp_path)
    assert (status["phase"], status["attempts"][0]["failure"]["reason"]) == ("Succeeded", "Killed")
    losses = jobs.report_in(tmp_path / "out")["losses"]
    assert losses == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-6)
    assert not (tmp_path / "survived").exists()


def test_no_rank_outlives_its_supervisor(training, tmp_path):
    status = jobs.run(training(tmp_path / "out", pod=sabotaged(tmp_path, "kill_supervisor 6")), tmp_path)
    time.sleep(3)  # a rank that had lived on would have written by now
    assert (status["phase"], status["reason"]) == ("Failed", "Killed")
    assert [path for path in (tmp_path / "survived", tmp_path / "out/report.json") if path.exists()] == []
