"""The CRD and the chart against a real API server."""

import json
import re

import jsonschema
import pytest

from qlorajob.api.manifest import documents, jobs_among
from qlorajob.api.spec import Spec
from tests.support.bad_specs import REFUSED_AT_APPLY
from tests.support.jobs import ROOT, cli, manifest, merged

DRY_RUN = ("--dry-run=server", "-o", "json")
# The kinds of Flux, Argo CD and KServe are not in this cluster.
EXAMPLES = sorted(path for path in (ROOT / "examples").rglob("*.yaml") if path.parent.name not in ("gitops", "serving"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(("spec", "path"), REFUSED_AT_APPLY)
def test_a_bad_field_is_refused_at_apply(api, spec, path):
    done = api.apply(manifest(**spec), flags=DRY_RUN, check=False)
    assert done.returncode
    assert path in done.stderr


def test_the_servers_defaults_are_the_models(api):
    stored = json.loads(api.apply(manifest(), flags=DRY_RUN).stdout)
    assert stored["spec"]["lora"]["rank"] == 16
    assert Spec.model_validate(stored["spec"]) == Spec.model_validate(manifest()["spec"])


def test_the_training_is_immutable_and_the_rest_is_not(api):
    script = {"uri": "configmap://code/a.py"}
    api.apply(manifest("fixed", script=script))
    assert api.status("fixed") == {"observedGeneration": -1}
    for change in ({"script": script, "lora": {"rank": 8}}, {}, {"script": script, "output": None}):
        assert "under a new name" in api.apply(manifest("fixed", **change), check=False).stderr
    api.apply(
        manifest("fixed", script=script, pod={"resources": {"limits": {"cpu": 0.5}}}, failurePolicy={"maxRetries": 9})
    )
    api.kubectl("delete", "qlj", "fixed")


def test_only_what_leaves_the_result_alone_can_be_edited(api):
    api.apply(manifest("shaped", training={"maxSteps": 9}, suspend=True))

    def refusal(**spec):
        patch = json.dumps({"spec": spec})
        return api.kubectl("patch", "qlj", "shaped", "--type=merge", "-p", patch, check=False).stderr

    assert refusal(distributed={"pods": 4, "minPods": 2, "strategy": "fsdp"}) == ""
    assert refusal(training={"microBatchSize": 2, "gradientCheckpointing": "never"}) == ""
    assert "cannot be above pods" in refusal(distributed={"pods": 1})
    for change in ({"batchSize": 8}, {"maxSteps": None}, {"warmupSteps": 1}, {"reportTo": ["wandb"]}, None):
        assert "under a new name" in refusal(training=change)
    api.kubectl("delete", "qlj", "shaped")


def test_a_templates_arguments_are_stored_whole_and_cannot_change(api):
    arguments = {"enable_thinking": False, "reasoning_effort": "low", "builtin_tools": ["python"], "budget": {"a": 1}}
    stored = json.loads(api.apply(manifest("args", model={"chatTemplateArgs": arguments}), flags=("-o", "json")).stdout)
    assert stored["spec"]["model"]["chatTemplateArgs"] == arguments
    changed = manifest("args", model={"chatTemplateArgs": arguments | {"enable_thinking": True}})
    assert "under a new name" in api.apply(changed, check=False).stderr
    api.apply(manifest("args", model={"chatTemplateArgs": arguments}, suspend=True))
    api.kubectl("delete", "qlj", "args")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_and_what_it_renders_to_pass_pod_security_restricted(api, example):
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict"}})
    api.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/warn=restricted")
    for content in (example.read_text(), cli("render", example, check=True).stdout):
        assert api.kubectl("apply", "-n", "strict", "-f", "-", *DRY_RUN, stdin=content).stderr == ""


def test_every_manifest_in_the_docs_is_accepted(api):
    """One that shows only a part of a spec is completed first."""
    blocks = [block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    jobs = [merged(manifest(), item) for block in blocks for item in documents(block.encode()) if "spec" in item]
    assert len(jobs) > 1
    for job in jobs:
        api.apply(job, flags=DRY_RUN)
        cli("validate", "-", input=json.dumps(job), check=True)


def test_a_manifest_as_people_type_it_is_accepted(api):
    typed = (
        "\ufeff---\n" + cli("init", "typed").stdout.replace("0.0002", "2e-4") + "---\n" + cli("init", "other").stdout
    )
    typed = typed.replace("\n", "\r\n")
    stored = json.loads(api.kubectl("apply", "-f", "-", *DRY_RUN, stdin=typed).stdout)["items"]
    assert [job["spec"]["training"]["learningRate"] for job in stored] == [0.0002, 0.0002]
    assert cli("validate", "-", input=typed).stdout == "typed: valid\nother: valid\n"
    misspelt = api.cli("submit", "-", stdin=typed.replace("batchSize:", "batchsize:"), check=False)
    assert "spec.training.batchsize: is not a field; did you mean batchSize?" in misspelt.stderr


def test_the_editors_schema_takes_the_examples_and_marks_a_misspelling():
    validator = jsonschema.Draft7Validator(json.loads((ROOT / "deploy/qlorajob.schema.json").read_text()))
    for example in EXAMPLES:
        for job in jobs_among(documents(example.read_bytes())):
            validator.validate(job)
    assert not validator.is_valid(manifest(training={"batchsize": 1}))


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
