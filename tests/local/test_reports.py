"""What real trainings record about themselves, their pages, and comparisons of them."""

import json
import re
import shutil

import numpy as np
import pytest

from qlorajob.api.plan import Owner, Place
from qlorajob.api.report import RecordedAttempt, Report
from qlorajob.reporting import page
from qlorajob.reporting.cost import Cost
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import examples, preparation, profile
from qlorajob_trainer.models import base_model
from qlorajob_trainer.preflight.encoding import encoder_for
from qlorajob_trainer.storage import documents, report_page
from qlorajob_trainer.storage.attempts import AttemptLedger
from qlorajob_trainer.storage.documents import TrainingIdentity
from qlorajob_trainer.storage.output import OutputWriter, open_store
from tests.support import jobs, preferences, released_outputs, reports

RELEASED = reports.RELEASED.parents[1]
# The first attempt is killed while it loads the model, the second is killed at step 3, and the third fails at step 6.
FAULTS = """
import os, pathlib, time

if "RANK" in os.environ:
    from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
    from qlorajob_trainer.progress import ProgressMeter

    def is_first(name):
        return not (path := pathlib.Path(name)).exists() and not path.touch()

    def die_after_a_heartbeat():
        files = lambda: {path: path.read_bytes() for path in pathlib.Path("out/attempts").glob("[0-9]*")}
        before = files()
        while files() == before:
            time.sleep(0.05)
        os.kill(os.getpid(), 9)

    load_into, add_step = Checkpointer.load_into, ProgressMeter.add_step

    def loading(*arguments):
        assert not pathlib.Path("out/report.html").exists()
        return os.kill(os.getpid(), 9) if is_first("loading") else load_into(*arguments)

    def stepping(self, *arguments):
        add_step(self, *arguments)
        if self.steps_done == 3 and is_first("3"):
            while not pathlib.Path("out/checkpoints/step-2/checkpoint.json").exists():
                time.sleep(0.05)
            die_after_a_heartbeat()
        if self.steps_done == 6 and is_first("6"):
            raise ConnectionResetError("Connection reset by peer")

    Checkpointer.load_into, ProgressMeter.add_step = loading, stepping
"""


def current_report(output):
    """The report, whose page must be that of this very report."""
    report = Report.model_validate(jobs.report_in(output))
    assert (output / "report.html").read_text() == page.render(report)
    return report


def courses(report):
    return [(each.outcome, each.from_step, each.last_step) for each in report.attempts]


def test_a_report_has_the_job_its_settings_its_lengths_and_its_page(one_process):
    report = current_report(one_process)
    assert (report.job, courses(report), report.attempts[0].gpus) == ("tiny", [("finished", 0, 6)], {})
    expected = {"lora.rank": 4, "lora.alpha": 32, "training.precision": "fp32", "distributed.gpusPerPod": 0}
    assert expected.items() <= report.settings.items()
    assert (sum(report.lengths.counts), report.lengths.longest) == (report.rows_read, report.longest_example_tokens)
    assert report.attempts[0].seconds > report.sources[0].tokens / report.tokens_per_second  # more than the steps took
    text = (one_process / "report.html").read_text()
    assert re.search(rf"adapter/, loaded again.*{report.export_checks.adapter_loss:.4f}", text)
    assert "No GPU" in text


def test_killed_and_failed_attempts_count_with_their_lost_steps(training, one_process, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    (output := tmp_path / "out").mkdir()
    (output / "report.html").write_text("an earlier training's")
    pod = {"env": [{"name": "PYTHONPATH", "value": str(tmp_path)}]}
    job = training(output, pod=pod, training={"checkpointEverySteps": 2}, failurePolicy={"maxRetries": 2})
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    report = current_report(output)
    assert courses(report) == [("killed", None, None), ("killed", 0, 3), ("failed", 2, 6), ("finished", 4, 6)]
    cost = Cost(report.attempts)
    assert (cost.restarts, cost.steps_redone, cost.is_partial) == ([2, 4], 3, False)
    assert all(each.seconds > 0 for each in report.attempts)
    assert report.held_out_digest == jobs.report_in(one_process)["heldOutDigest"]


@pytest.mark.long
def test_a_retry_on_two_pods_is_recorded_with_its_number_and_its_ranks(training, tmp_path):
    shutil.copy(jobs.FAULTS.with_name("sabotage.py"), tmp_path / "sitecustomize.py")
    variables = [{"name": "PYTHONPATH", "value": str(tmp_path)}, {"name": "SABOTAGE", "value": "kill_rank 5"}]
    spec = {"pod": {"env": variables}, "failurePolicy": {"maxRetries": 1}, "distributed": {"pods": 2}}
    status = jobs.run(training(tmp_path / "out", training={"checkpointEverySteps": 2}, **spec), tmp_path)
    first, second = (report := current_report(tmp_path / "out")).attempts
    assert [(each.number, each.ranks) for each in (first, second)] == [(1, 2), (2, 2)]
    assert first.last_step >= second.from_step == status["attempts"][1]["fromStep"]
    assert report.settings["distributed.pods"] == 2


def test_a_released_output_gets_a_page_when_it_is_run_again(tmp_path):
    status, output = released_outputs.run_on_a_copy(RELEASED, tmp_path)
    assert (status["phase"], current_report(output).attempts) == ("Succeeded", [])


def test_a_released_checkpoint_gives_a_partial_cost_and_compares_with_the_released_report(tmp_path):
    _, output = released_outputs.run_on_a_copy(RELEASED, tmp_path, 6)
    cost = Cost(current_report(output).attempts)
    assert (cost.restarts, str(cost).startswith("at least")) == ([6], True)
    (group,) = json.loads(jobs.cli("compare", output, RELEASED / "out/output", "-o", "json").stdout)["groups"]
    assert len(group["runs"]) == 2


@pytest.mark.long
def test_preference_runs_compare_only_at_the_same_beta(training, tmp_path):
    for name, beta, rate in (("slow", None, 1e-4), ("fast", 0.1, 3e-3), ("strict", 0.5, 3e-3)):
        spec = preferences.recipe("dpo", tmp_path, training={"learningRate": rate})
        spec["objective"] |= {"beta": beta} if beta else {}
        assert jobs.run(training(tmp_path / name, **spec), tmp_path)["phase"] == "Succeeded"
    found = json.loads(jobs.cli("compare", "slow", "fast", "strict", "-o", "json", cwd=tmp_path).stdout)
    assert [sorted(group["runs"]) for group in found["groups"]] == [["fast", "slow"], ["strict"]]
    assert found["best"] == min(("slow", "fast"), key=lambda name: jobs.report_in(tmp_path / name)["evalLossAfter"])
    assert "objective.beta" in found["findings"][1]


def test_the_digest_follows_what_is_held_out_and_nothing_else(plan_for, tmp_path):
    def digest(name, **spec):
        plan = plan_for(**spec)
        encoder = encoder_for(plan, base_model.inspect(plan, None))
        preparation.prepare(plan.source, plan.dataset, encoder, tmp_path / name, plan.other_sources, "sft")
        return profile.digest_of(examples.load(tmp_path / name, 0.1, plan.training.seed).held_out)

    rows = preferences.rows_for("sft", slice(8))
    own, backwards = (
        {"evalFraction": None, "eval": {"uri": preferences.write(tmp_path / f"{step}.jsonl", rows[::step])}}
        for step in (1, -1)
    )
    plain = digest("plain")
    assert digest("rate", training={"learningRate": 0.5, "maxLength": 1000}) == plain
    assert len({plain, digest("seed", training={"seed": 1}), digest("cut", training={"maxLength": 40})}) == 3
    assert digest("own", dataset=own) == digest("backwards", dataset=backwards, training={"seed": 1}) != plain


def test_a_histogram_has_each_length_in_its_bin():
    found = profile.histogram(np.array([1, 3, 4, 4, 15]), 4)
    assert (found.bin_width, found.counts, found.median, found.longest) == (4, [2, 2, 0, 1], 4, 15)


@pytest.fixture
def take(tmp_path):
    store, taken = open_store(Place(scheme="file", path=str(tmp_path / "out")), tmp_path), []

    def take(seed=1):
        owner = Owner(name="job", uid="1", attempt=len(taken) + 1)
        taken.append(OutputWriter(store, owner, TrainingIdentity(fingerprint={"seed": seed})))
        return taken[-1]

    yield take
    for output in taken:
        output.close()


def ledger_of(output, **figures):
    """The ledger, and the figures that it measures, to be changed."""
    figures = {"job": "job", "number": 1, "ranks": 1, "device": "cpu", "seconds": 1} | figures
    return AttemptLedger(output, lambda outcome: RecordedAttempt(outcome=outcome, **figures)), figures


@pytest.mark.parametrize(("emptied", "seconds"), [(None, 90), ("1a", 90), ("1b", 1)])
def test_an_attempt_that_is_killed_while_it_writes_keeps_its_other_copy(take, emptied, seconds):
    ledger, figures = ledger_of(output := take(), from_step=0, last_step=3)
    figures["seconds"] = 90
    ledger.save()
    if emptied:
        output.store.write(f"attempts/{emptied}", b"")
    killed, _ = ledger_of(take(), from_step=4, last_step=4)[0].for_report()
    assert (killed.outcome, killed.seconds, killed.last_step) == ("killed", seconds, 4)


def test_the_attempts_of_another_training_do_not_count(take):
    ledger_of(take(seed=1), seconds=500)[0].end("failed")
    ledger_of(take(seed=2), seconds=7)[0].end("stopped")
    found = ledger_of(take(seed=2))[0].for_report()
    assert [(each.outcome, each.seconds) for each in found] == [("stopped", 7), ("finished", 1)]


def test_a_long_attempt_is_written_only_every_half_minute(take):
    _, figures = ledger_of(output := take(), seconds=3600)
    for seconds, files in ((3629, 1), (3630, 2)):
        figures["seconds"] = seconds
        output.claim.on_beat()
        assert len(output.store.children("attempts")) == files


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_failed_export_leaves_a_page_only_if_it_leaves_a_report(take, is_withdrawn):
    output, report = take(), Report.model_validate(jobs.report_in(RELEASED / "out/output"))
    output.commit_file("report.json", documents.encode(report))
    output.commit_file("report.html", b"stale")

    def export():
        with report_page.written_after(output):
            if is_withdrawn:
                output.withdraw_report()
            raise Diagnosed("ExportDamaged", "the export's own error")

    with pytest.raises(Diagnosed, match="own error"):
        export()
    assert output.store.read("report.html") == (None if is_withdrawn else page.render(report).encode())
