"""Queues, gang schedulers and pod classes on a real control plane. The tests play the parts that do not run here."""

import json

import pytest

from qlorajob.api import names
from tests.support.cluster import eventually
from tests.support.jobs import manifest

pytestmark = pytest.mark.usefixtures("operator")


def queued(name, queue):
    job = manifest(name, distributed={"pods": 2})
    job["metadata"]["labels"] = {names.QUEUE_LABEL: queue}
    return job


def test_a_job_that_kueue_suspends_keeps_its_kubernetes_job(api):
    def kueue_sets(suspend):
        api.kubectl("patch", "job", "queued-1", "-p", json.dumps({"spec": {"suspend": suspend}}))
        return api.status_once("queued", lambda s: s.get("reason") == ("Queued" if suspend else "Unschedulable"))

    api.apply(queued("queued", "gpus"))
    assert api.status_once("queued", lambda status: status.get("reason") == "Queued")["phase"] == "Suspended"
    uid = api.get("job", "queued-1")["metadata"]["uid"]
    for preemptions in (1, 2):
        kueue_sets(False)
        assert kueue_sets(True)["attempts"][-1]["preemptions"] == preemptions
    assert [child["metadata"]["uid"] for child in api.children("jobs", "queued")] == [uid]
    api.kubectl("delete", "job", "queued-1")
    assert api.finished("queued")["reason"] == "Dequeued"


def test_a_queue_that_sends_jobs_to_other_clusters_is_refused(api):
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}
    metadata = {"name": "far", "labels": {names.QUEUE_LABEL: "far"}}
    probe = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}}
    with api.mutating(probe, "/spec/managedBy", '"kueue.x-k8s.io/multikueue"'):
        api.apply(queued("far", "far"))
        assert api.finished("far")["reason"] == "QueueUnsupported"
    eventually(lambda: not api.children("jobs", "far"))


@pytest.mark.parametrize(
    ("scheduler", "kind"), [("volcano", "volcano"), ("scheduler-plugins-scheduler", "coscheduling")]
)
def test_a_pod_group_is_made_once_its_api_exists_and_goes_with_its_attempt(api, scheduler, kind):
    group, version = names.POD_GROUP_VERSIONS[kind].split("/")
    api.apply(manifest(kind, distributed={"pods": 2}, pod={"schedulerName": scheduler}, ttlSecondsAfterFinished=0))
    assert "no PodGroup of" in api.status_once(kind, lambda status: status.get("reason") == "PodRejected")["message"]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"podgroups.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
    api.apply(definition)
    assert eventually(lambda: api.children("pods", kind))[0]["spec"]["schedulerName"] == scheduler
    assert [each["spec"] for each in api.children(f"podgroups.{group}", kind)] == [{"minMember": 2}]
    api.kubectl("patch", "qlj", kind, "--type=merge", "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
    eventually(lambda: not api.children(f"podgroups.{group}", kind))


def test_a_pod_is_guaranteed_exactly_when_its_requests_equal_its_limits(api):
    limits = {"cpu": 2, "memory": "8Gi"}
    classes = {
        "limited": ({"limits": limits}, "Guaranteed"),
        "equal": ({"limits": limits, "requests": {"cpu": "2000m", "memory": "8192Mi"}}, "Guaranteed"),
        "lower": ({"limits": limits, "requests": {"cpu": 1}}, "Burstable"),
    }
    api.apply(*(manifest(name, pod={"resources": resources}) for name, (resources, _) in classes.items()))
    for name, (_, expected) in classes.items():
        assert eventually(lambda name=name: api.children("pods", name))[0]["status"]["qosClass"] == expected


def test_each_pod_gets_a_resource_claim_of_its_own(api):
    request = {"name": "gpus", "exactly": {"deviceClassName": "gpu.example.com", "count": 2}}
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "two"}}
    api.apply(template | {"spec": {"spec": {"devices": {"requests": [request]}}}})
    claims = [{"name": "gpu", "resourceClaimTemplateName": "two"}]
    api.apply(manifest("claiming", distributed={"pods": 2, "gpusPerPod": 2}, pod={"resourceClaims": claims}))
    eventually(lambda: len(api.get("resourceclaims")["items"]) == 2)
    assert "limits" not in api.children("pods", "claiming")[0]["spec"]["containers"][0]["resources"]
