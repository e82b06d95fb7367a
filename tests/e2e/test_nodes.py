"""What real nodes, sidecars and queues do to a job's pods."""

import json

import pytest

from tests.support import jobs
from tests.support.cluster import eventually
from tests.support.light_jobs import install_code
from tests.support.trainings import outcomes

IMAGE = "localhost/qlorajob-operator:local"
SLEEP = ["python3", "-c", "import signal; signal.signal(15, lambda *_: None); signal.pause()"]
UNTIL_TOLD = """
import os, time
while not os.path.exists(os.environ["QLORAJOB_OUTPUT"]):
    print(time.time(), flush=True)
    time.sleep(0.5)
"""


@pytest.fixture
def light(cluster):
    """Makes a script that runs until `cluster.volume / NAME` exists."""
    base = install_code(cluster, UNTIL_TOLD)

    def make(name, **spec):
        (cluster.volume / name).unlink(missing_ok=True)
        spec = jobs.merged(base | {"output": {"uri": f"pvc://demo/{name}"}}, spec)
        return jobs.script_job(name, "pvc://demo/light/job.py", **spec)

    return make


def once_running(cluster, name, attempt=1):
    return cluster.status_once(
        name, lambda status: (status.get("attempt"), status.get("phase")) == (attempt, "Running")
    )


def ends(cluster, name):
    (cluster.volume / name).touch()
    return cluster.finished(name)


def preferring(node):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}}


def plain_pod(name, command, labels=None, **spec):
    container = {"name": "main", "image": IMAGE, "command": command} | spec.pop("container", {})
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container], **spec}}


def injecting(cluster, job, field, name, command):
    container = f'Object.spec.{field}{{name: "{name}", image: "{IMAGE}", command: {json.dumps(command)}}}'
    probe = plain_pod(job, SLEEP, {"qlorajob.dev/job": job}, initContainers=[{"name": "first", "image": IMAGE}])
    return cluster.mutating(probe, f"/spec/{field}/-", container)


def test_an_injected_sidecar_ends_with_the_job_and_a_failing_init_container_is_named(cluster, light):
    denied = ["python3", "-c", "open('/dev/termination-log', 'w').write('permission denied'); exit(2)"]
    with (
        injecting(cluster, "meshed", "containers", "proxy", SLEEP),
        injecting(cluster, "vaulted", "initContainers", "vault", denied),
    ):
        cluster.apply(light("meshed"), light("vaulted", distributed={"pods": 1}, failurePolicy={"maxRetries": 1}))
        assert ends(cluster, "meshed")["phase"] == "Succeeded"
        status = cluster.finished("vaulted")
    assert [len(pod["spec"]["containers"]) for pod in cluster.children("pods", "meshed")] == [2, 2]
    eventually(lambda: cluster.all_stopped("meshed"))
    assert (outcomes(status), status["failure"]["evidence"]) == (
        ["InitContainerFailed"] * 2,
        ["Error: permission denied"],
    )


def test_a_job_that_kueue_suspends_and_admits_again_keeps_its_kubernetes_job(cluster, light):
    """The test plays Kueue's part, which is to write `suspend`."""
    job = light("queued")
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "gpus"}
    cluster.apply(job)
    for suspend in (False, True, False):
        cluster.status_once(
            "queued", lambda status, wanted=suspend: status.get("phase") == ("Running" if wanted else "Suspended")
        )
        cluster.kubectl("patch", "job", "queued-1", "-p", json.dumps({"spec": {"suspend": suspend}}))
    once_running(cluster, "queued")
    status = ends(cluster, "queued")
    assert (status["phase"], outcomes(status), status["attempts"][0]["preemptions"]) == ("Succeeded", [None], 1)


@pytest.mark.long
def test_placed_pods_free_their_nodes_for_another_job(cluster, light):
    most_of_a_node = {
        "resources": {"requests": {"cpu": f"{int(cluster.get('node', 'node1')['status']['capacity']['cpu']) * 600}m"}}
    }
    policy = {"placementTimeoutSeconds": 5}
    cluster.apply(light("too-many", distributed={"pods": 3}, pod=most_of_a_node, failurePolicy=policy))
    cluster.status_once("too-many", lambda status: status.get("attempts", [{}])[0].get("podsPlaced") == 2)
    cluster.apply(plain_pod("waiting", SLEEP, container=most_of_a_node))
    try:
        cluster.kubectl("wait", "--for=condition=Ready", "pod/waiting", "--timeout=120s")
        status = cluster.status_once("too-many", lambda status: status["attempt"] > 1)
    finally:
        cluster.kubectl("delete", "pod", "waiting")
    assert outcomes(status)[0] == "Unschedulable"


@pytest.mark.long
def test_a_runtime_that_no_node_has_is_named_and_tried_a_bounded_number_of_times(cluster, light):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "absent"}}
    cluster.apply(runtime | {"handler": "absent"})
    policy = {"startTimeoutSeconds": 15, "maxRetries": 1}
    cluster.apply(light("boxless", distributed={"pods": 1}, pod={"runtimeClassName": "absent"}, failurePolicy=policy))
    status = cluster.finished("boxless")
    assert (outcomes(status), "no runtime for" in status["failure"]["evidence"][0]) == (["SandboxFailed"] * 2, True)


@pytest.mark.long
def test_a_job_resumes_after_its_node_reboots_and_may_return_to_it(cluster, light):
    node = cluster.spare_node()
    cluster.apply(light("rebooted", pod={"nodeSelector": {"kubernetes.io/hostname": node}}))
    once_running(cluster, "rebooted")
    cluster.reboot(node)
    once_running(cluster, "rebooted", 2)
    status = ends(cluster, "rebooted")
    assert (status["phase"], outcomes(status), "remedies" in status) == ("Succeeded", ["NodeLost", None], False)


@pytest.mark.long
def test_a_job_moves_when_a_neighbour_fills_its_nodes_disk(cluster, light):
    node = cluster.spare_node()
    fill = ["python3", "-c", "import time; open('/scratch/a', 'wb').write(bytes(220 * 2**20)); time.sleep(600)"]
    scratch = {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
    # The kubelet evicts no pod of this priority, so the disk stays full until it has evicted ours.
    spec = {"nodeName": node, "priorityClassName": "system-node-critical", "terminationGracePeriodSeconds": 1}
    neighbour = plain_pod("neighbour", fill, container=scratch, volumes=[{"name": "scratch", "emptyDir": {}}], **spec)
    cluster.reboot(node, disk_size="256m")
    try:
        cluster.apply(light("crowded", distributed={"pods": 1}, pod={"affinity": preferring(node)}))
        once_running(cluster, "crowded")
        cluster.apply(neighbour, namespace="kube-system")
        once_running(cluster, "crowded", 2)
        status = ends(cluster, "crowded")
    finally:
        cluster.kubectl("delete", "pod", "neighbour", "-n", "kube-system", "--ignore-not-found")
        cluster.reboot(node)
    failure = status["attempts"][0]["failure"]
    assert (status["phase"], outcomes(status), failure["node"]) == ("Succeeded", ["Evicted", None], node)
    assert "low on resource: ephemeral-storage" in failure["evidence"][0]
    eventually(lambda: "taints" not in cluster.get("node", node)["spec"])
