"""What the operator makes of objectives, evaluation, mixtures and starting adapters."""

import json

import pytest

from qlorajob.api.status import Phase, Progress, Result, Status
from qlorajob.cli import text
from qlorajob.controller.cache import Cache
from qlorajob.controller.metrics import Metrics
from qlorajob.doctor.judge import claims, upstream
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate
from tests.support.jobs import manifest
from tests.support.lifecycle import SEGFAULT, Job, progress, running

HELD_OUT = {"uri": "pvc://held-out/rows.jsonl"}


def findings(**spec):
    try:
        validate(manifest(**spec))
    except InvalidJob as invalid:
        return {finding.path: finding.message for finding in invalid.findings}
    return {}


@pytest.mark.parametrize(
    "spec",
    [
        {"objective": {"type": "kto", "beta": 1, "desirableWeight": 2}, "dataset": {"columns": {"label": "good"}}},
        {"dataset": {"eval": HELD_OUT, "evalFraction": 0}, "evaluation": {"everySteps": 5, "patience": 2}},
        {"dataset": {"eval": HELD_OUT, "evalFraction": 0.05}},
        {"dataset": {"evalFraction": 0}, "evaluation": {"keepBest": False, "prompts": ["Hello"]}},
        {"model": {"adapter": "s3://runs/sft/adapter", "s3": {"region": "eu"}}},
        {"model": {"adapter": "pvc://demo/sft/adapter"}, "output": {"uri": "pvc://demo"}},
        {"model": {"adapter": "hf://acme/bot@v1"}, "output": {"publish": [{"uri": "hf://acme/bot"}]}},
    ],
)
def test_these_go_together(spec):
    assert findings(**spec) == {}


def test_a_column_names_its_objective_and_every_finding_comes_at_once():
    mix = [{"uri": "pvc://demo/more", "columns": {"label": "good"}}]
    found = findings(dataset={"columns": {"chosen": "a"}, "mix": mix, "eval": HELD_OUT}, objective={"beta": 0.2})
    assert {path: message.rpartition(" to ")[2] for path, message in found.items()} == {
        "spec.objective.beta": "dpo, kto or orpo",
        "spec.dataset.columns.chosen": "dpo or orpo",
        "spec.dataset.mix[0].columns.label": "kto",
    }


def test_a_misspelt_objective_is_not_taken_for_sft():
    assert list(findings(objective={"type": "DPO"}, dataset={"columns": {"chosen": "a"}})) == ["spec.objective.type"]


def test_each_source_and_the_adapter_get_their_mounts_and_credentials():
    mix = [{"uri": "pvc://more/rows"}, {"uri": "hf://datasets/acme/rows", "tokenSecret": {"name": "hub"}}]
    dataset = {
        "uri": "s3://data/train",
        "s3": {"credentialsSecret": "s3"},
        "mix": mix,
        "eval": {"uri": "s3://data/test"},
    }
    pod = Job(dataset=dataset, model={"adapter": "pvc://adapters/sft/adapter"}).pod_spec
    (trainer,) = pod["containers"]
    mounts = {each["mountPath"]: each["readOnly"] for each in trainer["volumeMounts"] if "/mnt" in each["mountPath"]}
    assert mounts == {"/mnt/pvc/adapters": True, "/mnt/pvc/more": True, "/mnt/pvc/demo": False}
    assert [each["prefix"] for each in trainer["envFrom"]][:2] == ["QLORAJOB_DATASET_", "QLORAJOB_DATASET_EVAL_"]
    assert [each["name"] for each in trainer["env"] if "valueFrom" in each] == ["QLORAJOB_DATASET_MIX_1_TOKEN"]


def test_an_adapter_in_azure_gets_the_workload_identity():
    job = Job(model={"adapter": "az://runs/sft", "azure": {"account": "acme"}}, pod={"serviceAccountName": "trainer"})
    assert job.objects["Job"]["spec"]["template"]["metadata"]["labels"]["azure.workload.identity/use"] == "true"


@pytest.mark.parametrize(
    ("adapter", "values"),
    [("pvc://runs/sft/adapter", ["/mnt/pvc/runs/sft/adapter"]), ("hf://acme/lora@v2", ["acme/lora", "v2"])],
)
def test_a_script_is_told_the_adapter(adapter, values):
    files = Job(model={"adapter": adapter}, script={"uri": "configmap://code/a.py"}).objects["ConfigMap"]["data"]
    told = {name: value for name, value in json.loads(files["launch.json"])["environment"].items() if "ADAPTER" in name}
    assert told == dict(zip(["QLORAJOB_ADAPTER", "QLORAJOB_ADAPTER_REVISION"], values, strict=False))


@pytest.mark.parametrize(
    ("status", "grade", "read"),
    [
        ({}, "passed", []),
        ({"phase": "Failed", "failure": {"reason": "DiskFull", "message": "Full."}}, "failed", []),
        ({"phase": "Succeeded"}, "passed", ["sft/adapter"]),
    ],
)
def test_doctor_tries_every_source_but_not_an_adapter_that_is_yet_to_be_written(status, grade, read):
    dataset = {"mix": [{"uri": "pvc://demo/more"}], "eval": {"uri": "pvc://demo/test"}}
    job = manifest("dpo", model={"adapter": "pvc://demo/sft/adapter"}, dataset=dataset)
    (need,) = upstream.needs(job, [job, manifest("sft", output={"uri": "pvc://demo/sft"}) | {"status": status}])
    spec = validate(job).spec
    (use,) = claims.uses(spec, [need.field] * upstream.is_unwritten(need))
    assert (upstream.writer_of(need, spec).grade, use.read) == (grade, [*read, "rows.jsonl", "more", "test"])


def test_the_held_out_losses_outlast_a_restart_and_reach_the_metrics():
    job = Job()
    job.see(running(0, progress(6, evalLoss=0.7, bestEvalLoss=0.5, bestStep=4)), running(1))
    job.fail_and_wait(SEGFAULT)
    job.see(running(0, progress(5, rewardAccuracy=0.75, rewardMargin=-0.25)), running(1))
    line = "step 5/9  loss 1.5000  reward accuracy 75%  margin -0.250  held-out 0.7000 (best 0.5000 at step 4)"
    assert (job.status.attempt, text.progress(job.status.progress)) == (2, line)
    cache = Cache()
    cache.keep(job.manifest | {"metadata": {"uid": "u", "name": "a", "namespace": "b"}, "status": job.status.to_wire()})
    gauge, labels = Metrics(cache).registry.get_sample_value, {"job_namespace": "b", "job_name": "a"}
    names = ("eval_loss", "best_eval_loss", "reward_accuracy", "reward_margin")
    assert [gauge(f"qlorajob_job_{name}", labels) for name in names] == [0.7, 0.5, 0.75, -0.25]
    job.see(running(0, progress(6, evalLoss=0.4, bestEvalLoss=0.4, bestStep=6)), running(1))
    assert (job.status.progress.best_eval_loss, job.status.progress.best_step) == (0.4, 6)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (Result(best_step=9, adapter_step=9), ""),
        (
            Result(eval_reward_accuracy=0.875, eval_reward_margin=1.5),
            " Held-out reward accuracy: 87.5%, with a margin of 1.500.",
        ),
        (
            Result(best_step=3, adapter_step=3, stopped_early=True),
            " It stopped early, as the held-out loss no longer fell."
            " The adapter is that of step 3, which had the lowest held-out loss.",
        ),
        (
            Result(best_step=3, adapter_step=9),
            " The adapter is that of step 9, though step 3 had the lowest held-out loss.",
        ),
    ],
)
def test_the_outcome_tells_of_rewards_an_early_stop_and_the_step_that_was_kept(result, words):
    status = Status(phase=Phase.SUCCEEDED, message="Done.", result=result, progress=Progress(step=9))
    assert text.outcome(status) == f"Succeeded: Done.{words}"
