"""What a spec with buckets gives the pod and the trainer."""

import json

import pytest

from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob.render import credentials
from qlorajob_supervisor.launch import SECRET_PREFIX
from tests.support.jobs import cli, manifest

AZURE = {"uri": "az://adapters/out", "azure": {"account": "acme"}}
IDENTITY = {"serviceAccountName": "trainer"}


def spec_of(**spec):
    return validate(manifest(**spec)).spec


def test_each_places_secret_has_its_own_prefix_and_is_masked():
    spec = spec_of(
        model={"uri": "gs://my_models/base", "gcs": {"credentialsSecret": "google"}},
        dataset={"uri": "s3://rows", "s3": {"credentialsSecret": "amazon"}},
        output={"publish": [{"uri": "az://copies", "azure": {"credentialsSecret": "azure"}}]},
    )
    sources = [(each["prefix"], each["secretRef"]["name"]) for each in credentials.variable_sources(spec)]
    own = [("QLORAJOB_MODEL_", "google"), ("QLORAJOB_DATASET_", "amazon"), ("QLORAJOB_OUTPUT_PUBLISH_0_", "azure")]
    assert sources == own + [(f"{SECRET_PREFIX}{number}_", name) for number, (_, name) in enumerate(own)]


@pytest.mark.parametrize(
    ("spec", "is_labelled"),
    [
        ({"output": AZURE, "pod": IDENTITY}, True),
        ({"model": AZURE, "pod": IDENTITY}, True),
        ({"output": AZURE}, False),
        ({"output": AZURE | {"azure": {"credentialsSecret": "keys"}}, "pod": IDENTITY}, False),
        ({"output": {"uri": "gs://adapters"}, "pod": IDENTITY}, False),
    ],
)
def test_a_pod_that_needs_its_azure_identity_asks_for_it(spec, is_labelled):
    assert credentials.pod_labels(spec_of(**spec)) == ({"azure.workload.identity/use": "true"} if is_labelled else {})


def test_azures_account_may_come_from_the_pods_variables():
    variables = [{"name": "AZURE_STORAGE_ACCOUNT_NAME", "value": "acme"}]
    assert spec_of(output={"uri": "az://adapters"}, pod={"env": variables}).uris()["output.uri"].name == "adapters"


def test_the_memory_estimate_says_that_it_reads_no_bucket():
    result = cli("plan", "-", "--gpu-memory", "80Gi", input=json.dumps(manifest(model={"uri": "gs://models/base"})))
    assert (result.returncode, "copy its config.json to a folder" in result.stderr) == (2, True)


def test_only_a_model_in_a_bucket_has_a_source_and_an_old_trainer_refuses_it():
    in_bucket, on_hub = spec_of(model={"uri": "s3://models/base", "s3": {"region": "eu-west-1"}}), spec_of()
    plan, usual = (resolve.plan(spec, resolve.locations(spec, lambda _: "/mnt")) for spec in (in_bucket, on_hub))
    assert (str(plan.model_source), plan.model_source.s3.region) == ("s3://models/base", "eu-west-1")
    assert (plan.newer_fields(), usual.model_source) == (["modelSource"], None)
