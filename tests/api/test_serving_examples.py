"""examples/serving against a real API server, which does not know KServe's kind."""

import pytest

from tests.support import serving
from tests.support.jobs import ROOT, cli


@pytest.mark.parametrize("name", ["job", *serving.VLLM])
def test_an_example_passes_pod_security_restricted(api, name):
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "serving"}})
    api.kubectl("label", "namespace", "serving", "pod-security.kubernetes.io/warn=restricted")
    example = ROOT / f"examples/serving/{name}.yaml"
    for content in [example.read_text(), *([cli("render", example, check=True).stdout] if name == "job" else [])]:
        assert api.kubectl("apply", "-n", "serving", "-f", "-", "--dry-run=server", stdin=content).stderr == ""
