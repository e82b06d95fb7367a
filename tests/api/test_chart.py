"""The chart and the kustomize base."""

import subprocess

import pytest
import yaml

from qlorajob.api.defaults import ClusterDefaults
from tests.support.cluster import CHART, eventually
from tests.support.jobs import ROOT, manifest


def template(api, *values, flags=(), **options):
    return api.helm("template", "other", CHART, *flags, *(f"--set={value}" for value in values), **options)


def test_the_values_reach_the_operator(api):
    values = ["jobDefaults.securityContext=null", "jobDefaults.gpuResourceName=amd.com/gpu", "trainerImage.tag=7"]
    values += ["imagePullSecrets={a}", "jobDefaults.nccl.debug=WARN", "jobDefaults.hubEndpoint=https://mirror"]
    values += [
        "policy.allowedImages={ours/*}",
        "policy.allowedServiceAccounts=null",
        "jobDefaults.tolerations[0].key=a",
    ]
    written = yaml.safe_load(template(api, *values, flags=["--show-only=templates/configmap.yaml"]).stdout)
    assert ClusterDefaults.model_validate(yaml.safe_load(written["data"]["defaults.yaml"])).to_short_wire() == {
        "trainerImage": "qlorajob-trainer-cuda:7",
        "imagePullSecrets": ["a"],
        "gpuResourceName": "amd.com/gpu",
        "securityContext": {},
        "nccl": {"debug": "WARN"},
        "hubEndpoint": "https://mirror",
        "tolerations": [{"key": "a"}],
        "allowedImages": ["ours/*"],
        "allowedServiceAccounts": [],
    }


@pytest.mark.parametrize("value", ["replica=2", "logFormat=xml", "jobDefaults.nccl.debg=WARN"])
def test_a_wrong_value_is_refused(api, value):
    assert value.partition("=")[0].rpartition(".")[2] in template(api, value, check=False).stderr


def test_with_everything_on_it_is_deterministic_and_passes_pod_security(api):
    values = ["replicas=2", "metrics.dashboard.enabled=true", "networkPolicy.from[0].ipBlock.cidr=10.0.0.0/8"]
    values += [f"metrics.{name}.enabled=true" for name in ("serviceMonitor", "prometheusRule")]
    rendered = template(api, *values, flags=["-n=strict-chart"]).stdout
    assert rendered == template(api, *values, flags=["-n=strict-chart"]).stdout
    objects = {item["kind"]: item for item in yaml.safe_load_all(rendered) if item}
    assert objects.pop("PrometheusRule")["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert (
        objects.pop("ServiceMonitor")["spec"]["endpoints"][0]["port"] == objects["Service"]["spec"]["ports"][0]["name"]
    )
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict-chart", "labels": labels}})
    eventually(lambda: api.get("serviceaccounts", namespace="strict-chart")["items"])
    kinds = ("Deployment", "Pod", "PodDisruptionBudget", "NetworkPolicy")
    assert api.apply(*map(objects.get, kinds), namespace="strict-chart", flags=["--dry-run=server"]).stderr == ""


def test_the_kustomize_base_is_the_chart(api):
    base = ROOT / "deploy/kustomize"
    rendered = subprocess.run([ROOT / "tools/render-base.sh"], capture_output=True, text=True, check=True).stdout
    assert (base / "chart.yaml").read_text() == rendered, "run `make generate`"
    assert "deployment.apps/qlorajob" in api.kubectl("apply", "-k", base, "--dry-run=server").stdout


@pytest.mark.parametrize(("role", "answers"), [("view", ["yes", "no", "no"]), ("admin", ["yes", "yes", "no"])])
def test_the_built_in_roles_cover_jobs_and_none_may_forge_a_status(api, role, answers):
    api.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    asks = (["list", "qlj"], ["create", "qlj"], ["update", "qlj", "--subresource=status"])

    def answered():
        return [api.kubectl("auth", "can-i", *ask, f"--as={role}", check=False).stdout.strip() for ask in asks]

    eventually(lambda: answered() == answers, seconds=30)


def test_an_operator_for_named_namespaces_has_no_rights_elsewhere(api):
    api.kubectl("create", "namespace", "served")
    api.helm("install", "named", CHART, "-n", "qlorajob", "--set=crd.install=false,watchNamespaces={served}")
    for namespace in ("served", "default"):
        api.apply(manifest("named"), namespace=namespace)
    with api.operator_process("--namespace=served", account="named-qlorajob"):
        eventually(lambda: api.children("jobs", "named", "served"))
    assert "phase" not in api.status("named")
    account = "--as=system:serviceaccount:qlorajob:named-qlorajob"
    assert api.kubectl("auth", "can-i", "list", "pods", account, check=False).stdout.strip() == "no"
    api.kubectl("delete", "qlj", "--all", "--all-namespaces")


def test_an_operator_that_may_label_nodes_marks_those_that_a_job_avoids(api, tmp_path):
    api.helm("install", "labels", CHART, "-n", "qlorajob", "--set=crd.install=false,jobDefaults.labelAvoidedNodes=true")
    (defaults := tmp_path / "defaults.yaml").write_text(
        api.get("configmap", "labels-qlorajob", namespace="qlorajob")["data"]["defaults.yaml"]
    )
    api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "faulty"}}, manifest("avoiding"))
    remedies = '{"status": {"remedies": {"avoidedNodes": ["gone", "faulty"]}}}'
    api.kubectl("patch", "qlj", "avoiding", "--subresource=status", "--type=merge", "-p", remedies)
    with api.operator_process(f"--defaults={defaults}", account="labels-qlorajob"):
        (job,) = eventually(lambda: api.children("jobs", "avoiding"))
    (label,) = api.get("node", "faulty")["metadata"]["labels"]
    api.kubectl("delete", "qlj/avoiding", "node/faulty")
    api.helm("uninstall", "labels", "-n", "qlorajob")
    required = job["spec"]["template"]["spec"]["affinity"]["nodeAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]
    assert required["nodeSelectorTerms"] == [{"matchExpressions": [{"key": label, "operator": "DoesNotExist"}]}]
    account = "--as=system:serviceaccount:qlorajob:qlorajob"
    assert api.kubectl("auth", "can-i", "patch", "nodes", account, check=False).stdout.strip() == "no"


def test_uninstalling_keeps_the_jobs(api):
    api.apply(manifest("kept", suspend=True))
    api.helm("uninstall", "qlorajob", "-n", "qlorajob")
    try:
        assert "deletionTimestamp" not in api.get("crd", "qlorajobs.qlorajob.dev")["metadata"]
        api.kubectl("delete", "qlj", "kept")
    finally:
        api.helm("install", "qlorajob", CHART, "-n", "qlorajob")
        (api.state / "operator-qlorajob.conf").unlink(missing_ok=True)
