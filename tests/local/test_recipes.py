"""Every objective and a mixture give one process's figures on two pods, under each strategy, and across a restart."""

import itertools
import re
import signal

import pytest

from qlorajob_trainer.evaluation import reference
from tests.support import attempts, jobs, models, preferences

attempt = attempts.attempt

RECIPES = {"dpo": ("dpo", False), "kto": ("kto", False), "orpo": ("orpo", False), "mixture": ("sft", True)}
RECIPES["mixture of pairs"] = ("dpo", True)
CHANGES = [("ddp", "zero3"), ("zero3", "fsdp"), ("fsdp", "ddp")]
QUICK = [("mixture of pairs", "ddp", "zero3"), ("kto", "zero3", "fsdp")]
CASES = [(name, *change) for name, change in itertools.product(RECIPES, CHANGES)] + [("dpo", "zero1", "zero2")]


@pytest.mark.parametrize(
    ("name", "first", "then"), [pytest.param(*case, marks=[pytest.mark.long] * (case not in QUICK)) for case in CASES]
)
def test_no_strategy_or_restart_changes_a_recipe(attempt, training, tiny_model, tmp_path, name, first, then):
    objective, mixed = RECIPES[name]
    evaluation = {"everySteps": 3, "keepBest": True}
    spec = preferences.recipe(objective, tmp_path, mixed, evaluation=evaluation, training={"schedule": "constant"})
    attempt("train", **spec)
    expected, output = jobs.report_in(tmp_path / "out"), tmp_path / "pods"
    for strategy in (first, then):
        status = jobs.run(training(output, **spec, distributed={"pods": 2, "strategy": strategy}), tmp_path)
        assert (status["phase"], status.library_warnings) == ("Succeeded", [])
        assert status["attempts"][0]["fromStep"] == (0 if strategy == first else 4)
        report = jobs.report_in(output)
        assert preferences.curves(report) == pytest.approx(preferences.curves(expected), abs=1e-3)
        saved = [models.logits_of(tiny_model, folder / "adapter") for folder in (output, tmp_path / "out")]
        assert saved[0].allclose(saved[1], atol=1e-2)
        progress, margins = status["progress"], report["metrics"].get("rewardMargin")
        assert (progress["bestStep"], progress["evalLoss"]) == (
            report["bestStep"],
            round(report["evaluations"][-1]["loss"], 4),
        )
        assert progress.get("rewardMargin") == (margins and round(margins[-1], 4))
        assert status["result"].get("evalRewardAccuracy") == report["evalRewardAccuracy"]
        jobs.rewind(output, 4)
        (output / reference.FILE).unlink(missing_ok=True)  # so the shards must take the starting weights again


@pytest.mark.long
@pytest.mark.parametrize("name", ["kto", "orpo", "mixture of pairs"])
def test_two_pods_that_get_a_signal_resume_to_one_processs_figures(attempt, training, tmp_path, name):
    objective, mixed = RECIPES[name]
    longer = {"maxSteps": 80, "learningRate": 0.0005, "checkpointEverySteps": 1000}
    spec = preferences.recipe(objective, tmp_path, mixed, evaluation={"everySteps": 5}, training=longer)
    attempt("train", **spec)
    process = jobs.start(training(tmp_path / "pods", **spec, distributed={"pods": 2}), tmp_path)
    next(line for line in process.stderr if re.match(r"step [1-9]", line))
    process.send_signal(signal.SIGTERM)
    step = jobs.finish(process)["attempts"][0]["checkpointStep"]
    resumed = jobs.run(training(tmp_path / "pods", **spec, distributed={"pods": 2, "strategy": "fsdp"}), tmp_path)
    assert 0 < resumed["attempts"][0]["fromStep"] == step < 80
    found, expected = (preferences.curves(jobs.report_in(tmp_path / each)) for each in ("pods", "out"))
    assert found == pytest.approx(expected, abs=1e-3)
