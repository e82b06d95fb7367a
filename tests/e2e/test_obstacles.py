"""Pods that cannot start."""

from tests.support import jobs
from tests.support.cluster import FAULTS_URI, eventually

OBSTACLES = {
    "image": ("ImagePullFailed", "absent", {"pod": {"image": "localhost/absent:1"}}),
    "claim": ("VolumeUnavailable", "absent", {"output": {"uri": "pvc://absent"}}),
    "secret": ("ConfigMissing", "absent", {"model": {"uri": "acme/base", "tokenSecret": {"name": "absent"}}}),
    "configmap": ("ConfigMissing", "absent", {"script": {"uri": "configmap://absent/train.py"}}),
    "gpus": ("Unschedulable", "nvidia.com/gpu", {"distributed": {"gpusPerPod": 8}}),
}


def shows_then_fails(cluster, expected, namespace="default"):
    """Assert that each job shows its reason while pending, and fails with it once its start time-out is shortened."""
    impatient = '{"spec": {"failurePolicy": {"startTimeoutSeconds": 5}}}'
    for name, (reason, *_) in expected.items():
        shown = cluster.status_once(name, lambda status, reason=reason: status.get("reason") == reason, namespace)
        assert shown["phase"] == "Pending"
        cluster.kubectl("patch", "qlj", name, "-n", namespace, "--type=merge", "-p", impatient)
    for name, (reason, words, *_) in expected.items():
        failure = cluster.finished(name, namespace)["failure"]
        assert (failure["reason"], words in " ".join(failure["evidence"])) == (reason, True), failure
    eventually(lambda: all(cluster.all_stopped(name, namespace) for name in expected), seconds=60)


def test_what_is_missing_shows_while_pending_and_fails_the_job_at_its_start_timeout(cluster):
    specs = {name: jobs.merged(jobs.SMALL_PODS, spec) for name, (*_, spec) in OBSTACLES.items()}
    cluster.apply(*(jobs.script_job(name, FAULTS_URI, "nothing", **spec) for name, spec in specs.items()))
    shows_then_fails(cluster, OBSTACLES)


def namespace_with_faults(cluster, name, **labels):
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    cluster.add_faults(name)


def test_a_quota_that_admits_one_pod_of_two(cluster):
    namespace_with_faults(cluster, "quota")
    cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": 1}}},
        namespace="quota",
    )
    eventually(lambda: cluster.get("quota", "one", namespace="quota")["status"])
    cluster.apply(jobs.script_job("quota", FAULTS_URI, "nothing"), namespace="quota")
    shows_then_fails(cluster, {"quota": ("PodRejected", "exceeded quota")}, "quota")
    # The stopped pod has freed the quota, and its peer must not now run alone.
    eventually(
        lambda: (
            (job := cluster.children("jobs", "quota", "quota")[0])["spec"]["parallelism"] == 0
            or job["status"].get("conditions")
        )
    )


def test_pod_security_admits_the_default_pod_and_refuses_root(cluster):
    namespace_with_faults(cluster, "strict", **{"pod-security.kubernetes.io/enforce": "restricted"})
    as_root = jobs.script_job("root", FAULTS_URI, "nothing", pod={"securityContext": {"runAsUser": 0}})
    cluster.apply(
        as_root, jobs.script_job("default", FAULTS_URI, "nothing", distributed={"pods": 1}), namespace="strict"
    )
    shows_then_fails(cluster, {"root": ("PodRejected", "violates PodSecurity")}, "strict")
    assert cluster.finished("default", "strict")["phase"] == "Succeeded"
