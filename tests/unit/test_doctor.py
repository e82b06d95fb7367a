"""The judgements of `qlorajob doctor`, and the script that tries a claim's files."""

import errno
import json
import re
import runpy
import signal
from pathlib import Path

import pytest

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Status
from qlorajob.doctor import manifests
from qlorajob.doctor.judge import (
    admission,
    amounts,
    claims,
    files,
    gpus,
    installation,
    network,
    placement,
    quota,
    references,
    selectors,
)
from qlorajob.doctor.judge.claims import ClaimUse
from qlorajob.doctor.judge.results import Refusal
from qlorajob.lifecycle import launching
from qlorajob.planning.validation import validate
from tests.support.jobs import ROOT, manifest

GPU, HOST, REQUIRED = "nvidia.com/gpu", selectors.HOST_LABEL, selectors.REQUIRED
FORBIDDEN = Refusal(403, 'nodes is forbidden: User "ann" cannot list resource "nodes" in API group ""')
MISSING = Refusal(404, "not found")
MACHINE = {"cpu": "32", "memory": "128Gi", "ephemeral-storage": "99999999999", "pods": "110"}
SPOT = {"key": "spot", "value": "true", "effect": "NoSchedule"}


def pod_for(**spec):
    job = validate(manifests.as_new(manifest(**spec), "ml"))
    objects = {item["kind"]: item for item in launching.cluster_objects(job, 1, ClusterDefaults())}
    return manifests.pod_of(objects["Job"])


def node(name, gpus=4, labels=(), taints=(), ready="True", annotations=(), **allocatable):
    return {
        "metadata": {"name": name, "labels": {HOST: name, **dict(labels)}, "annotations": dict(annotations)},
        "spec": {"taints": list(taints)},
        "status": {
            "allocatable": {**MACHINE, GPU: str(gpus), **allocatable},
            "conditions": [{"type": "Ready", "status": ready}],
        },
    }


def demand(pods=2, min_pods=None, pod=(), **more):
    rendered = pod_for(distributed={"pods": pods, "gpusPerPod": 2}, pod=dict(pod))
    return placement.Demand(rendered, pods, min_pods or pods, GPU, **more)


def among_own_pods(kind, key):
    term = {"labelSelector": {"matchLabels": {"qlorajob.dev/job": "job"}}, "topologyKey": key}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def in_zone(zone):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]}


def assert_says(result, grade, words):
    assert result.grade == grade, result
    assert words in f"{result.message} {result.fix}"
    assert bool(result.fix) == (grade != "passed")


@pytest.mark.parametrize(
    ("nodes", "asked", "grade", "words"),
    [
        ([node("a")], {}, "passed", "on 1 node: a."),
        ([], {}, "failed", "has no nodes"),
        ([node("a", 0)], {}, "failed", "a: no nvidia.com/gpu). Add nodes with GPUs"),
        ([node("a", 0, {"cloud.google.com/gke-accelerator": "nvidia-l4"})], {}, "failed", "repair the driver"),
        ([node("a", 0, **{"amd.com/gpu": "8"})], {}, "failed", "amd.com/gpu in place of nvidia.com/gpu"),
        (
            [node("a", 1, cpu="3500m")],
            {},
            "failed",
            "3.5 cpu where a pod needs 4, 1 nvidia.com/gpu where a pod needs 2",
        ),
        ([node("a", memory="6Gi")], {}, "failed", "6Gi memory where a pod needs 8Gi"),
        ([node("a", 3), node("b", 1)], {}, "failed", "Only 1 of"),
        ([node("a", 3), node("b", 0)], {"min_pods": 1}, "warning", "fewer pods. Add nodes, or lower"),
        ([node("a", pods="1")], {}, "failed", "Only 1 of"),
        ([node("a", ready="Unknown")], {}, "failed", "a: not ready"),
        ([node("a") | {"spec": {"unschedulable": True}}], {}, "failed", "a: cordoned"),
        ([node("a", taints=[SPOT])], {}, "failed", "spot=true:NoSchedule). Add {key: spot, operator: Exists}"),
        ([node("a", taints=[SPOT])], {"is_queued": True}, "warning", "ResourceFlavor"),
        ([node("a", 1, taints=[SPOT])], {"is_queued": True}, "failed", "1 nvidia.com/gpu where"),
        ([node("a", taints=[SPOT])], {"pod": {"tolerations": [SPOT]}}, "passed", ""),
        ([node("a", taints=[SPOT])], {"pod": {"tolerations": [{"operator": "Exists"}]}}, "passed", ""),
        ([node("a", taints=[SPOT])], {"pod": {"tolerations": [SPOT | {"value": "no"}]}}, "failed", "taint"),
        ([node("a", taints=[SPOT])], {"pod": {"tolerations": [SPOT | {"effect": "NoExecute"}]}}, "failed", "taint"),
        ([node("a", taints=[SPOT | {"effect": "PreferNoSchedule"}, SPOT | {"key": GPU}])], {}, "passed", ""),
        ([node("a")], {"pod": {"nodeSelector": {"pool": "big"}}}, "failed", "no label pool=big"),
        ([node("a")], {"pod": {"affinity": {"nodeAffinity": {REQUIRED: in_zone("x")}}}}, "failed", "node affinity"),
        ([node("a", labels={"zone": "x"})], {"volume_selectors": {"disk": in_zone("x")}}, "passed", ""),
        ([node("a", labels={"zone": "y"})], {"volume_selectors": {"disk": in_zone("x")}}, "failed", "the claim disk"),
        ([node("a")], {"pod": among_own_pods("podAntiAffinity", HOST)}, "failed", "Only 1 of"),
        ([node("a"), node("b")], {"pod": among_own_pods("podAntiAffinity", HOST)}, "passed", ""),
        ([node("a", 2), node("b", 2)], {"pod": among_own_pods("podAffinity", HOST)}, "failed", "Only 1 of"),
        ([node(n, 2, {"zone": "x"}) for n in "ab"], {"pod": among_own_pods("podAffinity", "zone")}, "passed", ""),
    ],
)
def test_whether_the_pods_fit(nodes, asked, grade, words):
    assert_says(placement.fit(nodes, demand(**asked), None), grade, words)


@pytest.mark.parametrize(
    ("status", "pools", "grade", "words"),
    [
        ({}, [], "warning", "Cluster Autoscaler may add nodes"),
        (MISSING, [{}], "warning", "Karpenter may add nodes"),
        (MISSING, FORBIDDEN, "warning", "Karpenter may add nodes"),
        (FORBIDDEN, [], "warning", "is unknown"),
        (MISSING, [], "failed", "no nvidia.com/gpu"),
    ],
)
def test_a_pool_that_is_scaled_to_zero_is_only_a_warning(status, pools, grade, words):
    assert_says(placement.fit([node("a", 0)], demand(), placement.autoscaler(status, pools)), grade, words)


@pytest.mark.parametrize(
    ("operator", "values", "value", "holds"),
    [
        *(("In", ["a"], None, False), ("NotIn", ["a"], None, True), ("NotIn", ["a"], "a", False)),
        *(("Exists", [], "", True), ("DoesNotExist", [], "", False)),
        *(("Gt", ["9"], "10", True), ("Lt", ["9"], "10", False), ("Lt", ["9"], None, False), ("Gt", ["9"], "a", False)),
    ],
)
def test_a_requirement(operator, values, value, holds):
    labels = {} if value is None else {"k": value}
    assert selectors.holds({"key": "k", "operator": operator, "values": values}, labels) == holds


def test_gpus_that_others_hold_are_a_warning():
    holder = {"spec": {"nodeName": "a", "containers": [{"resources": {"requests": {GPU: "1"}}}]}}
    assert_says(placement.room([node("a")], demand(), [holder]), "warning", "1 of 2 pods now, so the job would wait")
    assert_says(placement.room([node("a")], demand(min_pods=1), [holder]), "warning", "go on with fewer pods")
    assert_says(placement.room([node("a"), node("b")], demand(), [holder]), "passed", "room for 2 pods")
    assert_says(placement.room([node("a")], demand(), FORBIDDEN), "notChecked", "You may not")


def test_a_pod_needs_its_largest_stage_with_its_sidecars_and_overhead():
    def container(cpu, memory, **more):
        return {"resources": {"requests": {"cpu": cpu, "memory": memory}}, **more}

    spec = {
        "initContainers": [container("100m", "1Ki", restartPolicy="Always"), container("2", "1Ki")],
        "containers": [container("1", "1Pi"), {}],
        "overhead": {"cpu": "5m"},
    }
    assert amounts.of_pod(spec) == {"cpu": 2105, "memory": (2**50 + 1024) * 1000}


HIGH = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}


@pytest.mark.parametrize(
    ("spec", "used", "pod", "min_pods", "grade", "words"),
    [
        ({"hard": {f"requests.{GPU}": "3", "cpu": "6"}}, {}, {}, 3, "passed", "room for 3 pods"),
        ({"hard": {f"requests.{GPU}": "4"}}, {f"requests.{GPU}": "2"}, {}, 3, "failed", "needs 3, and 2 of 4 is free"),
        ({"hard": {"requests.memory": "10Gi"}}, {}, {}, 3, "failed", "needs 12Gi, and 10Gi of 10Gi is free"),
        ({"hard": {"count/pods": "2"}}, {}, {}, 2, "warning", "enough for minPods"),
        ({"hard": {"limits.cpu": "8"}}, {}, {"resources": {"limits": {"cpu": 3}}}, 3, "failed", "limits.cpu needs 9"),
        ({"hard": {"pods": "0"}, "scopes": ["BestEffort"]}, {}, {}, 3, "passed", "No quota"),
        ({"hard": {"pods": "0"}, "scopes": ["NotTerminating"]}, {}, {}, 3, "failed", "0 of 3"),
        ({"hard": {"pods": "0"}, "scopeSelector": HIGH}, {}, {}, 3, "passed", "No quota"),
        ({"hard": {"pods": "0"}, "scopeSelector": HIGH}, {}, {"priorityClassName": "high"}, 3, "failed", "0 of 3"),
    ],
)
def test_a_quota_must_hold_all_pods(spec, used, pod, min_pods, grade, words):
    listed = [{"metadata": {"name": "team"}, "spec": spec, "status": {"used": used}}]
    (result,) = quota.quotas(listed, pod_for(pod=pod)["spec"], 3, min_pods)
    assert_says(result, grade, words)


def driver(version):
    return {"nvidia.com/cuda.driver-version.major": version}


def capability(major, minor):
    return driver("580") | {"nvidia.com/gpu.compute.major": major, "nvidia.com/gpu.compute.minor": minor}


@pytest.mark.parametrize(
    ("marks", "grade", "words"),
    [
        ({"labels": capability("7", "5")}, "passed", "driver 580"),
        ({"labels": capability("10", "0")}, "passed", "driver 580"),
        ({"labels": capability("7", "0")}, "failed", "compute capability 7.0"),
        ({"labels": driver("575")}, "failed", "driver 575, where CUDA 13 needs 580"),
        ({"labels": {"nvidia.com/cuda.driver.major": "535"}}, "failed", "driver 535"),
        ({"annotations": {"cloud.google.com/cuda.driver-version.major": "535"}}, "failed", "driver 535"),
        ({"labels": {"cloud.google.com/gke-accelerator": "nvidia-tesla-v100"}}, "failed", "nvidia-tesla-v100"),
        ({"labels": {"node.kubernetes.io/instance-type": "p3.8xlarge"}}, "failed", "p3.8xlarge"),
        ({"labels": {"node.kubernetes.io/instance-type": "Standard_NC6s_v3"}}, "failed", "NC6s_v3"),
        ({"labels": {"node.kubernetes.io/instance-type": "Standard_NC4as_T4_v3"}}, "notChecked", "No label"),
        ({"labels": {"node.kubernetes.io/instance-type": "p4d.24xlarge"}}, "notChecked", "No label"),
        ({"labels": driver("unknown")}, "notChecked", "No label"),
    ],
)
def test_the_driver_and_the_gpu_must_suit_the_image(marks, grade, words):
    (result,) = gpus.against_image([node("a", **marks)], "ours", own_image=False, is_counted=True)
    assert_says(result, grade, words)


def test_an_old_driver_is_a_warning_where_the_job_may_not_meet_it():
    old, new = node("old", labels=driver("535")), node("new", labels=driver("590"))
    assert [each.grade for each in gpus.against_image([old, new], "ours", False, True)] == ["warning", "passed"]
    assert [each.grade for each in gpus.against_image([old], "theirs", True, True)] == ["warning"]


def test_the_cuda_release_is_that_of_the_image():
    assert re.search(rf"(?m)^cuda-toolkit=={gpus.CUDA}\.", (ROOT / "requirements/cuda.txt").read_text())


@pytest.mark.parametrize(
    ("modes", "writes", "pods", "pod", "grade"),
    [
        (["ReadWriteOnce"], True, 1, {}, "passed"),
        (["ReadWriteOnce"], False, 2, {}, "failed"),
        (["ReadWriteOnce"], True, 2, among_own_pods("podAffinity", HOST), "passed"),
        (["ReadWriteOncePod"], True, 2, among_own_pods("podAffinity", HOST), "failed"),
        (["ReadOnlyMany"], False, 2, {}, "passed"),
        (["ReadOnlyMany"], True, 1, {}, "failed"),
        (["ReadWriteOnce", "ReadOnlyMany"], False, 2, {}, "passed"),
        (["ReadWriteOnce", "ReadOnlyMany"], True, 2, {}, "failed"),
        (["ReadWriteMany"], True, 2, {}, "passed"),
    ],
)
def test_the_access_mode_must_suit_the_pods(modes, writes, pods, pod, grade):
    use, claim = ClaimUse("c", written=["out"] * writes), {"spec": {"accessModes": modes}, "status": {}}
    assert_says(claims.access(use, claim, pod_for(pod=pod), pods), grade, modes[0])


def test_a_job_names_its_claims_and_objects_in_many_places():
    volumes = [
        {"name": "a", "persistentVolumeClaim": {"claimName": "extra"}},
        {"name": "b", "secret": {"secretName": "mounted"}},
        {"name": "c", "configMap": {"name": "spare", "optional": True}},
    ]
    spec = {
        "model": {"uri": "acme/base", "cache": "pvc://demo/hub/", "tokenSecret": {"name": "token"}},
        "output": {"uri": "s3://bucket/out", "s3": {"credentialsSecret": "keys"}},
        "pod": {
            "volumes": volumes,
            "volumeMounts": [{"name": "a", "mountPath": "/a", "subPath": "mine"}],
            "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}],
            "imagePullSecrets": [{"name": "registry"}],
        },
    }
    assert claims.uses(validate(manifest(**spec)).spec) == [
        ClaimUse("demo", read=["rows.jsonl"], written=["hub"], caches=["hub"]),
        ClaimUse("extra", mounted=["mine"]),
    ]
    assert sorted(map(str, references.named_by(pod_for(**spec)["spec"]))) == [
        *("ConfigMap job-1", "ConfigMap settings", "Secret keys", "Secret mounted", "Secret registry", "Secret token")
    ]


def pod_in(state, **status):
    return {"status": {"containerStatuses": [{"name": "trainer", "state": state}], **status}}


@pytest.fixture
def try_files(tmp_path):
    """Runs the pod's script on the folder `claim`, and returns the results."""
    (root := tmp_path / "claim").mkdir()
    handler = signal.getsignal(signal.SIGTERM)

    def run(use):
        request = {"root": str(root), "read": use.read, "write": use.written + use.mounted}
        script = runpy.run_path(ROOT / "operator/qlorajob/doctor/scripts/try_files.py")
        script["main"](json.dumps(request | {"report": str(tmp_path / "report")}))
        ended = {"terminated": {"exitCode": 0, "message": (tmp_path / "report").read_text()}}
        return [result for result in files.trial(use, pod_in(ended), [], 5) if "MiB free" not in result.message]

    yield run
    signal.signal(signal.SIGTERM, handler)


def test_the_files_are_tried_where_the_job_will_use_them(try_files, tmp_path):
    (tmp_path / "claim/rows").write_text("{}")
    found, absent, new, blocked = try_files(ClaimUse("c", ["rows", "absent"], ["runs/new", "rows/below"]))
    assert_says(found, "passed", "can read pvc://c/rows.")
    assert_says(absent, "failed", "cannot read pvc://c/absent: No such file or directory. Copy it there")
    assert_says(new, "passed", "can create, overwrite, create exclusively, chmod, rename, delete.")
    assert_says(blocked, "failed", "cannot create (Not a directory)")
    assert [path.name for path in (tmp_path / "claim").iterdir()] == ["rows"]


@pytest.mark.parametrize(
    ("method", "use", "grade", "words"),
    [
        ("chmod", {"written": [""]}, "passed", "It cannot chmod, which"),
        ("replace", {"written": [""]}, "passed", "It cannot rename, which"),
        ("unlink", {"written": [""]}, "failed", "cannot delete (refused)"),
        ("mkdir", {"mounted": [""]}, "warning", "set readOnly"),
    ],
)
def test_only_what_the_trainer_needs_is_a_failure(try_files, monkeypatch, method, use, grade, words):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "refused")

    with monkeypatch.context() as patch:
        patch.setattr(Path, method, refuse)
        (result,) = try_files(ClaimUse("c", **use))
    assert_says(result, grade, words)


def test_a_volume_that_ignores_exclusive_creation_is_a_warning(try_files, monkeypatch):
    really_open = Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, mode="r", *a, **k: really_open(path, mode.replace("x", "w"), *a, **k)
    )
    (result,) = try_files(ClaimUse("c", written=[""]))
    assert_says(result, "warning", "two attempts could write at once")


CREATING = {"waiting": {"reason": "ContainerCreating"}}


@pytest.mark.parametrize(
    ("pod", "event", "settled", "grade", "words"),
    [
        (pod_in(CREATING), "FailedMount", False, "failed", "cannot mount the claim c: said."),
        (pod_in(CREATING), "FailedScheduling", False, "notChecked", "did not finish in 5 s: said."),
        (pod_in({"running": {}}), "FailedMount", False, "notChecked", "did not finish"),
        (pod_in({"waiting": {"reason": "ImagePullBackOff", "message": "denied"}}), "Failed", True, "failed", "denied"),
        (pod_in({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}), "Other", True, "notChecked", "OOMKilled"),
        ({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}}, "FailedMount", True, "failed", "cannot mount"),
    ],
)
def test_a_pod_that_does_not_report_never_passes(pod, event, settled, grade, words):
    (result,) = files.trial(ClaimUse("c"), pod, [{"reason": event, "message": "said"}], 5)
    assert_says(result, grade, words)
    assert files.is_settled(pod) == settled


def test_the_bus_bandwidth_and_pods_that_shared_a_node():
    figures = {"backend": "nccl", "ranks": 4, "bytes": 10**9, "seconds": 0.5, "latencySeconds": 0.001}
    speed, shared = network.measured(f"[rank0]: all-reduce figures: {json.dumps(figures)}\n".encode(), ["a", "a"])
    assert_says(speed, "passed", "24.00 Gbit/s")
    assert_says(shared, "notChecked", "one node")
    assert_says(network.unfinished(Status(phase="Pending", message="Queued"), 9), "notChecked", "Pending: Queued.")


def test_the_network_job_is_the_users_without_its_claims():
    pod = among_own_pods("podAffinity", HOST) | {
        "nodeSelector": {"pool": "big"},
        "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}],
        "volumeMounts": [{"name": "a", "mountPath": "/a"}],
    }
    users = manifest(distributed={"pods": 4, "minPods": 3, "gpusPerPod": 2, "nccl": {"debug": "INFO"}}, pod=pod)
    users["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team", "app": "mine"}
    job = validate(manifests.network_job("trial", validate(users), 10, 20))
    assert job.spec.distributed.to_short_wire() == {"pods": 2, "gpusPerPod": 2, "nccl": {"debug": "INFO"}}
    assert (job.labels, job.spec.pod.node_selector) == ({"kueue.x-k8s.io/queue-name": "team"}, {"pool": "big"})
    assert (claims.uses(job.spec), job.spec.pod.affinity.pod_affinity) == ([], None)


def test_a_job_that_kueue_would_hand_to_multikueue_fails():
    dry_run = {"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}}
    assert_says(admission.other("Job", "batch/v1", True, dry_run), "failed", "multikueue")


def operator_in(namespace, *served):
    return installation.Installation(namespace, "qlorajob", 1, served, None, "qlorajob")


def test_exactly_one_operator_must_serve_the_namespace():
    assert_says(installation.operator([operator_in("a", "ml"), operator_in("b", "web")], "ml"), "passed", "a/qlorajob")
    assert_says(installation.operator([operator_in("a", "ml"), operator_in("b")], "ml"), "failed", "Several")


@pytest.mark.parametrize("data", [{}, {"defaults.yaml": "["}, {"defaults.yaml": "newer: 1"}])
def test_defaults_that_cannot_be_understood_are_not_used(data):
    result, defaults = installation.defaults(operator_in("a"), {"data": data})
    assert (result.grade, defaults) == ("notChecked", None)
