"""Chains and the fields of a recipe, against a real control plane. With no nodes, the tests finish jobs themselves."""

import json
import subprocess

import pytest

from tests.support.cluster import eventually
from tests.support.jobs import QLORAJOB, manifest, merged


def job(name, after=None, **spec):
    return manifest(
        name, model={"adapter": after and f"pvc://demo/{after}"}, output={"uri": f"pvc://demo/{name}"}, **spec
    )


def once(api, name, **fields):
    return eventually(lambda: (status := api.status(name)).items() >= fields.items() and status, 30, 0.1)


def finish(api, name, **status):
    once(api, name, phase="Suspended")
    api.kubectl("patch", "qlj", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


@pytest.mark.usefixtures("operator")
def test_a_job_waits_without_pods_outlasts_a_deletion_and_starts_when_the_other_succeeds(api):
    api.apply(job("second", "first/adapter"), job("first", suspend=True))
    assert "the job first" in once(api, "second", phase="Pending", reason="WaitingForAdapter")["message"]
    api.kubectl("delete", "qlj", "first")
    eventually(lambda: "was deleted" in api.status("second")["message"], 30, 0.1)
    assert not api.children("configmaps,services,jobs,pods", "second")
    api.apply(job("first", suspend=True))
    eventually(lambda: "is suspended" in api.status("second")["message"], 30, 0.1)
    finish(api, "first", phase="Succeeded")
    assert "waitingFor" not in once(api, "second", attempt=1)
    api.kubectl("delete", "qlj", "first", "second")


@pytest.mark.usefixtures("operator")
def test_submit_applies_and_watches_in_the_chains_order_and_a_failure_goes_down_it(api, tmp_path):
    (file := tmp_path / "jobs.yaml").write_text(
        "\n---\n".join(map(json.dumps, [job("late", "early"), job("early", suspend=True)]))
    )
    command = [api.state / "run", QLORAJOB, "submit", file, "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as submit:
        try:
            assert [submit.stdout.readline() for _ in range(2)] == [
                "qlorajob/early applied\n",
                "qlorajob/late applied\n",
            ]
            once(api, "late", reason="WaitingForAdapter")
            finish(
                api, "early", phase="Failed", failure={"reason": "DiskFull", "message": "It is full.", "fix": "Free."}
            )
            early, late = submit.communicate(timeout=30)[0].split("== late ==")
        finally:
            submit.kill()
    assert (submit.returncode, "Reason:   DiskFull" in early, "Reason:   UpstreamFailed" in late) == (1, True, True)
    assert "The job early has failed with DiskFull" in late
    api.kubectl("delete", "qlj", "early", "late")


def test_the_largest_recipe_is_within_the_rules_budget_and_cannot_change(api):
    source = {"uri": "pvc://demo/" + "a" * 1000, "files": [f"{n}" * 100 for n in range(64)], "weight": 1.5}
    recipe = manifest(
        "recipe",
        suspend=True,
        model={"adapter": "pvc://demo/start", "addTokens": [f"<{n:0>99}>" for n in range(1024)]},
        dataset={"weight": 2, "mix": [source] * 16, "eval": {"uri": "pvc://demo/test"}},
        objective={"type": "dpo", "beta": 1},
        evaluation={"everySteps": 5, "prompts": ["?" * 4096] * 16},
    )

    def refusal(**spec):
        return api.apply(merged(recipe, {"spec": spec}), flags=["--server-side"], check=False).stderr

    assert (refusal(), refusal(failurePolicy={"maxRetries": 9})) == ("", "")
    changes = {"objective": {"beta": 0.5}, "evaluation": None, "dataset": {"mix": [source]}}
    refused = refusal(**changes)
    assert [f"spec.{section}: Invalid value" in refused for section in changes] == [True] * 3
    api.kubectl("delete", "qlj", "recipe")


def test_a_job_without_a_recipe_gains_no_field_and_cannot_be_given_one(api):
    """So a job that was stored before these fields existed can still be updated."""
    stored = json.loads(api.apply(manifest("plain", suspend=True), flags=["-o", "json"]).stdout)["spec"]
    fields = {*stored, *stored["model"], *stored["dataset"]}
    assert not fields & {"objective", "evaluation", "adapter", "addTokens", "mix", "weight", "eval"}
    assert "under a new name" in api.apply(manifest("plain", objective={"type": "dpo"}), check=False).stderr
    api.kubectl("delete", "qlj", "plain")
