"""What the rendered pods ask of schedulers, autoscalers and nodes."""

import pytest

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.lifecycle import launching
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate
from tests.support.jobs import manifest
from tests.support.lifecycle import Job

TEMPLATE = {"resourceClaimTemplateName": "two"}
TO_A_BUCKET = {"uri": "s3://bucket/out", "merge": True}


def resources(job):
    return job.pod_spec["containers"][0]["resources"]


def pod_metadata(job):
    return job.objects["Job"]["spec"]["template"]["metadata"]


@pytest.mark.parametrize(
    ("spec", "size"),
    [
        ({"model": {"uri": "Qwen/Qwen3-8B"}}, "16Gi"),
        ({"model": {"uri": "hf://meta-llama/Llama-3.3-70B-Instruct@v1b"}}, "132Gi"),
        ({"model": {"uri": "Qwen/Qwen3-30B-A3B"}}, "57Gi"),
        ({"model": {"uri": "Qwen/Qwen2.5-0.5B"}}, "2Gi"),
        ({"model": {"uri": "mistralai/Mixtral-8x7B-v0.1"}}, "80Gi"),
        ({"model": {"uri": "acme/base-70b-bnb-4bit"}}, "34Gi"),
        ({"model": {"uri": "s3://models/qwen3-8b/"}}, "16Gi"),
        ({"model": {"uri": "acme/base"}}, "1Gi"),
        ({"model": {"uri": "Qwen/Qwen3-8B"}, "output": TO_A_BUCKET}, "31Gi"),
        ({"model": {"uri": "Qwen/Qwen3-8B"}, "pod": {"resources": {"limits": {"ephemeral-storage": "9Gi"}}}}, "9Gi"),
        ({"model": {"uri": "Qwen/Qwen3-8B", "cache": "pvc://cache"}}, None),
        ({"model": {"uri": "pvc://models/qwen3-8b"}}, None),
    ],
)
def test_a_pod_requests_disk_for_the_models_download(spec, size):
    assert resources(Job(**spec))["requests"].get("ephemeral-storage") == size


def test_autoscalers_are_told_to_leave_the_pods_alone_unless_the_user_says_otherwise():
    annotations = pod_metadata(Job(pod={"annotations": {"karpenter.sh/do-not-disrupt": "false"}}))["annotations"]
    assert pod_metadata(Job())["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    assert annotations["karpenter.sh/do-not-disrupt"] == "false"
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"


@pytest.mark.parametrize(
    ("claim", "limits"),
    [
        ({"name": "gpu"}, None),
        ({"name": "cards", "gpus": True}, None),
        ({"name": "gpu", "gpus": False}, {"nvidia.com/gpu": "2"}),
        ({"name": "nic"}, {"nvidia.com/gpu": "2"}),
    ],
)
def test_a_claim_that_supplies_the_gpus_takes_the_device_plugins_place(claim, limits):
    job = Job(distributed={"gpusPerPod": 2}, pod={"resourceClaims": [claim | TEMPLATE]})
    assert job.pod_spec["resourceClaims"] == [{"name": claim["name"], **TEMPLATE}]
    assert (resources(job)["claims"], resources(job).get("limits")) == ([{"name": claim["name"]}], limits)
    assert [toleration["key"] for toleration in job.pod_spec["tolerations"]] == ["nvidia.com/gpu"]


@pytest.mark.parametrize(("gpus", "limit", "provider"), [(8, "4", "efa"), (0, None, None)])
def test_efa_is_for_pods_with_gpus(gpus, limit, provider):
    job = Job(distributed={"gpusPerPod": gpus, "nccl": {"efa": 4}})
    env = {variable["name"]: variable["value"] for variable in job.pod_spec["containers"][0]["env"]}
    assert (resources(job).get("limits", {}).get("vpc.amazonaws.com/efa"), env.get("FI_PROVIDER")) == (limit, provider)


@pytest.mark.parametrize(("own", "expected"), [("", "charts"), ("mine", "mine")])
def test_a_jobs_scheduler_and_runtime_class_outrank_the_charts(own, expected):
    job = Job(pod={"schedulerName": own, "runtimeClassName": own})
    job.defaults = ClusterDefaults(scheduler_name="charts", runtime_class_name="charts")
    assert (job.pod_spec["schedulerName"], job.pod_spec["runtimeClassName"]) == (expected, expected)


def test_volcano_gets_a_pod_group_with_the_jobs_queue_and_priority():
    pod = {"schedulerName": "volcano", "priorityClassName": "high"}
    job = Job(pod=pod | {"annotations": {"scheduling.volcano.sh/queue-name": "research"}})
    group = job.objects["PodGroup"]
    assert group["apiVersion"] == "scheduling.volcano.sh/v1beta1"
    assert group["spec"] == {"minMember": 2, "queue": "research", "priorityClassName": "high"}
    assert pod_metadata(job)["annotations"]["scheduling.k8s.io/group-name"] == group["metadata"]["name"]
    assert "PodGroup" not in Job(pod={"schedulerName": "other"}).objects


def test_coscheduling_gets_a_pod_group_of_the_fewest_pods_that_placeholders_are_no_members_of():
    job = Job(distributed={"pods": 4, "minPods": 2}, pod={"schedulerName": "scheduler-plugins-scheduler"})
    group = job.objects["PodGroup"]
    assert (group["apiVersion"], group["spec"]) == ("scheduling.x-k8s.io/v1alpha1", {"minMember": 2})
    assert pod_metadata(job)["labels"]["scheduling.x-k8s.io/pod-group"] == group["metadata"]["name"]
    template = launching.placeholders(validate(job.manifest, job.status), 1, job.defaults)["spec"]["template"]
    assert "scheduling.x-k8s.io/pod-group" not in template["metadata"]["labels"]
    assert template["spec"]["containers"][0]["resources"] == resources(job)


@pytest.mark.parametrize("key", ["required-topology", "preferred-topology", "slice-size"])
def test_kueues_topology_annotations_reach_the_pods(key):
    annotation = {f"kueue.x-k8s.io/podset-{key}": "example.com/rack"}
    assert annotation.items() <= pod_metadata(Job(pod={"annotations": annotation}))["annotations"].items()


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"distributed": {"pods": 2, "minPods": 3}}, "distributed.minPods"),
        ({"distributed": {"nccl": {"efa": 1, "infiniband": "enabled"}}}, "distributed.nccl.efa"),
        ({"pod": {"resourceClaims": [{"name": "nic"}]}}, "pod.resourceClaims[0]"),
        ({"pod": {"resourceClaims": [{"name": "a", **TEMPLATE}] * 2}}, "pod.resourceClaims[1].name"),
        (
            {"distributed": {"pods": 2}, "pod": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "a"}]}},
            "pod.resourceClaims[0]",
        ),
        (
            {"distributed": {"gpusPerPod": 0}, "pod": {"resourceClaims": [{"name": "gpu", **TEMPLATE}]}},
            "pod.resourceClaims[0]",
        ),
        ({"pod": {"runtimeClassName": "other"}}, "pod.runtimeClassName"),
        ({"pod": {"labels": {"kueue.x-k8s.io/podset-slice-size": "2"}}}, "pod.labels.kueue.x-k8s.io/podset-slice-size"),
    ],
)
def test_what_cannot_work_is_refused_with_its_path(spec, path):
    with pytest.raises(InvalidJob) as refused:
        validate(manifest(**spec), defaults=ClusterDefaults(allowed_runtime_classes=["nvidia"]))
    assert [finding.path for finding in refused.value.findings] == [f"spec.{path}"]
