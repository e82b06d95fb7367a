"""Real faults in one pod of two."""

import json
import re
import shutil

import pytest

from tests.support import jobs
from tests.support.cluster import FAULTS_URI, eventually

# Each fault's reason, and what its job needs in its spec.
FAULTS = {
    "exhaust_memory": ("HostOutOfMemory", {"pod": {"resources": {"limits": {"memory": "1Gi"}}}}),
    "hang": ("RankStalled", {"failurePolicy": {"stallTimeoutSeconds": 10}}),
    "fill_shared_memory": ("SharedMemoryExhausted", {"pod": {"sharedMemory": "8Mi"}}),
    "sigkill": ("Killed", {}),
    "fill_output": ("DiskFull", {"output": {"uri": "pvc://tiny"}}),
}
# `make test` has the same kinds of fault in the tests below and in tests/local/test_scripts.py.
LONG_FAULTS = {
    "segfault": ("NativeCrash", {}),
    "printed_error_then_flood": ("GpuOutOfMemory", {}),
    "fill_own_disk": ("DiskFull", {"pod": {"resources": {"limits": {"ephemeral-storage": "16Mi"}}}}),
    "exception_then_flood": ("UserCodeError", {}),
    "exception_then_hang": ("UserCodeError", {}),
    "fatal_line_then_silence": ("SharedMemoryExhausted", {"failurePolicy": {"stallTimeoutSeconds": 10}}),
    "desert": ("RankStalled", {}),
}


def name_of(fault):
    return fault.replace("_", "-")


def job_for(fault, **spec):
    return jobs.script_job(name_of(fault), FAULTS_URI, fault, **jobs.merged(jobs.SMALL_PODS, spec))


def assert_traced_to_the_second_pod(cluster, fault, reason):
    """Assert that the status names the reason, the pod and the node, and that the other pod's log stays."""
    name = name_of(fault)
    failure = cluster.finished(name)["failure"]
    eventually(lambda: cluster.all_stopped(name), seconds=60)
    innocent, culprit = cluster.children("pods", name)
    expected = (reason, culprit["metadata"]["name"], culprit["spec"]["nodeName"])
    assert (failure["reason"], failure["pod"], failure["node"]) == expected, fault
    assert '"kind":"exit"' in cluster.kubectl("logs", innocent["metadata"]["name"]).stdout, fault
    if fault == "hang":
        assert f"Rank 1: it has been at faults.py:{jobs.line_of('the hung line')} " in failure["message"]


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(FAULTS, id="five jobs at once"),
        *(pytest.param({fault: case}, id=fault, marks=pytest.mark.long) for fault, case in LONG_FAULTS.items()),
    ],
)
def test_the_reason_and_the_pod_are_named_and_the_logs_stay(cluster, faults):
    cluster.apply(*(job_for(fault, **spec) for fault, (_, spec) in faults.items()))
    for fault, (reason, _) in faults.items():
        assert_traced_to_the_second_pod(cluster, fault, reason)


def test_no_value_of_a_secret_reaches_the_status_or_the_log_however_it_enters_the_pod(cluster):
    values = {"ONE": 'first "quoted" value', "TWO": "second-value", "THREE": "third\nvalue-on-two-lines"}
    secrets = [
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name.lower()}, "stringData": {name: value}}
        for name, value in values.items()
    ]
    pod = {
        "env": [{"name": "ONE", "valueFrom": {"secretKeyRef": {"name": "one", "key": "ONE"}}}],
        "envFrom": [{"secretRef": {"name": "two"}}],
        "volumes": [{"name": "three", "secret": {"secretName": "three"}}],
        "volumeMounts": [{"name": "three", "mountPath": "/keys"}],
    }
    spec = jobs.merged(jobs.SMALL_PODS, {"pod": pod, "distributed": {"pods": 1}})
    cluster.apply(*secrets, jobs.script_job("leak", FAULTS_URI, "leak", "ONE", "TWO", "/keys/THREE", **spec))
    status = cluster.finished("leak")
    assert status["failure"]["message"].count("[redacted]") == 7
    (leaky,) = cluster.children("pods", "leak")
    shown = json.dumps(status) + cluster.kubectl("logs", leaky["metadata"]["name"]).stdout
    assert not re.search("quoted|second-value|third|two-lines", shown)


def test_submit_watch_explain_and_logs_tell_of_an_error_beside_a_busy_peer(cluster):
    name = name_of(fault := "exception_beside_a_busy_peer")
    watched = cluster.cli("submit", "-", "--watch", stdin=json.dumps(job_for(fault)), check=False)
    assert (watched.returncode, "Reason:   UserCodeError" in watched.stdout) == (1, True)
    assert "\x1b" not in watched.stdout
    assert_traced_to_the_second_pod(cluster, fault, "UserCodeError")
    explained = cluster.kubectl("qlorajob", "explain", name).stdout
    assert re.search(rf"Rank: +1\n.*Attempt 1 .*UserCodeError in {name}-1-1", explained, re.DOTALL)
    log = cluster.cli("logs", name, "--rank=1").stdout
    assert "[rank 1] KeyError: 'completion'\n" in log
    assert all(line.startswith("[rank 1] ") for line in log.split("\n")[:-1])


def test_jobs_that_fail_while_the_operator_is_down_get_the_same_verdicts(cluster):
    """Each script waits at a gate, which opens once the operator is gone."""
    gate = cluster.volume / "gate"
    gate.unlink(missing_ok=True)
    expected = {"segfault": "NativeCrash", "exception_then_flood": "UserCodeError"}
    variables = {"GATE": "/mnt/pvc/demo/gate", "FLOOD_MEGABYTES": "15"}  # the kubelet rotates a log at 10 MiB
    env = [{"name": name, "value": value} for name, value in variables.items()]
    gated = {"output": {"uri": "pvc://demo"}, "pod": {"env": env}}
    cluster.apply(*(job_for(fault, **gated) for fault in expected))
    names = list(map(name_of, expected))
    for name in names:
        cluster.status_once(name, lambda status: status.get("phase") == "Running")
    try:
        cluster.scale_operator(0)
        gate.touch()
        eventually(lambda: all(map(cluster.all_stopped, names)))
        assert [cluster.status(name)["phase"] for name in names] == ["Running", "Running"]
    finally:
        cluster.scale_operator(1)
    failures = [cluster.finished(name)["failure"] for name in names]
    assert [(failure["reason"], failure["rank"]) for failure in failures] == [
        (reason, 1) for reason in expected.values()
    ]


@pytest.mark.long
def test_a_straggler_is_named_with_its_node_in_an_event_and_in_explain(cluster, training, tmp_path):
    (hook := tmp_path / "slow-hook").mkdir()
    shutil.copy(jobs.FAULTS.with_name("sabotage.py"), hook / "sitecustomize.py")
    cluster.add_to_volume(hook)
    env = [{"name": "PYTHONPATH", "value": f"/mnt/pvc/demo/{hook.name}"}, {"name": "SABOTAGE", "value": "slow 1"}]
    steps = {"epochs": None, "maxSteps": 30, "batchSize": 12}
    cluster.apply(training("slow", training=steps, distributed={"pods": 2}, pod={"env": env}))
    assert cluster.finished("slow")["phase"] == "Succeeded"
    slow = cluster.children("pods", "slow")[1]
    named = f"Rank 1 in {slow['metadata']['name']} on the node {slow['spec']['nodeName']} takes"
    assert named in cluster.kubectl("get", "events", "--field-selector=reason=Straggler").stdout
    assert named in cluster.cli("explain", "slow").stdout
