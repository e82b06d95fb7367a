"""The GitOps files, against rules taken from the source of Flux and Argo CD. Neither of them runs here."""

from datetime import UTC, datetime

import pytest
import yaml

from qlorajob.api.status import Phase, Status
from qlorajob.lifecycle.conditions import with_phase
from tests.support import argocd
from tests.support.jobs import ROOT

# In gitops-engine's sync_context.go, every other health keeps a wave running.
WAVES = {"Healthy": "goes on", "Degraded": "fails"}


def example(tool, kind):
    objects = yaml.safe_load_all((ROOT / f"examples/gitops/{tool}.yaml").read_text())
    return [item for item in objects if item["kind"] == kind]


@pytest.mark.parametrize(
    ("phase", "ready", "observed", "wave"),
    [
        (Phase.PENDING, False, 2, "waits"),
        (Phase.RUNNING, False, 2, "waits"),
        (Phase.RUNNING, True, 2, "goes on"),
        (Phase.SUSPENDED, False, 2, "goes on"),
        (Phase.SUSPENDED, False, 1, "waits"),
        (Phase.SUCCEEDED, False, 2, "goes on"),
        (Phase.FAILED, False, 2, "fails"),
    ],
)
def test_an_argo_cd_wave_waits_only_for_a_job_that_is_starting(phase, ready, observed, wave):
    status = with_phase(Status(), phase, "Why.", datetime.now(UTC), ready=ready).to_wire()
    job = {"metadata": {"generation": 2}, "status": status | {"observedGeneration": observed}}
    assert WAVES.get(argocd.health(job), "waits") == wave


def test_flux_upgrades_the_chart_with_each_commit():
    """source-controller keeps its cached chart while the version stands. Only Revision adds the commit to it."""
    (release,) = example("flux", "HelmRelease")
    chart = release["spec"]["chart"]["spec"]
    assert (chart["sourceRef"]["kind"], chart["reconcileStrategy"]) == ("GitRepository", "Revision")
    assert (ROOT / chart["chart"] / "Chart.yaml").exists()


def test_everything_goes_into_a_namespace_that_is_created():
    (release,), (jobs,), (namespace,) = (
        example("flux", kind) for kind in ("HelmRelease", "Kustomization", "Namespace")
    )
    assert (release["spec"]["targetNamespace"], release["spec"]["install"]["createNamespace"]) == ("qlorajob", True)
    assert jobs["spec"]["targetNamespace"] == namespace["metadata"]["name"]
    options = [application["spec"]["syncPolicy"]["syncOptions"] for application in example("argocd", "Application")]
    assert options == [["CreateNamespace=true"]] * 2
