"""The clouds' examples and their pages. tests/api/test_definition.py also applies both to a real API server."""

import pytest
import yaml

from tests.support.jobs import ROOT, cli

EXAMPLES = ROOT / "examples/clouds"


def pod_of(example):
    objects = yaml.safe_load_all(cli("render", EXAMPLES / example, check=True).stdout)
    return next(item for item in objects if item["kind"] == "Job")["spec"]["template"]


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_an_example_is_valid(example):
    done = cli("validate", example)
    assert (done.returncode, done.stdout, done.stderr) == (0, "support: valid\n", "")


@pytest.mark.parametrize("cloud", ["eks", "gke", "aks"])
def test_a_guide_begins_with_its_example(cloud):
    first = (ROOT / f"docs/{cloud}.md").read_text().split("```")[1].removeprefix("yaml")
    assert yaml.safe_load(first) == yaml.safe_load((EXAMPLES / f"{cloud}.yaml").read_text())


def test_the_dra_example_gets_its_gpus_from_the_claim_alone():
    pod = pod_of("dra.yaml")["spec"]
    resources = pod["containers"][0]["resources"]
    assert pod["resourceClaims"] == [{"name": "gpus", "resourceClaimTemplateName": "four-gpus"}]
    assert (resources["claims"], "nvidia.com/gpu" in str(resources)) == ([{"name": "gpus"}], False)


def test_the_other_examples_reach_the_pod_as_their_pages_say():
    assert pod_of("runtime-class.yaml")["spec"]["runtimeClassName"] == "nvidia"
    assert pod_of("aks.yaml")["metadata"]["labels"]["azure.workload.identity/use"] == "true"
