"""What nodes do to pods: reboots, full disks, refusals and sidecars. The statuses are spelt as the kubelet's."""

import dataclasses

import pytest

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.diagnosis import pods
from qlorajob.diagnosis.kubelet import Note
from qlorajob.lifecycle.model import ExpirePod, StartAttempt
from tests.support import logs
from tests.support.lifecycle import COMPLETE, SEGFAULT, START, Job, ended, idle, progress, running

NO_DEVICES = "Pod was rejected: Allocate failed due to no healthy devices present; cannot allocate unhealthy devices"
NVIDIA_HOOK = "error running prestart hook #0: exit status 1, stderr: nvidia-container-cli: initialization error"
LOW_ON_DISK = "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi, available: 9Gi. "


def terminated(name, reason, code, message=""):
    return {"name": name, "state": {"terminated": {"reason": reason, "exitCode": code, "message": message}}}


def failed(*ending, node="a", init=(), spec=None, **status):
    status |= {"containerStatuses": [terminated("trainer", *ending)] if ending else [], "initContainerStatuses": init}
    pod = {"metadata": {"name": "pod0", "uid": "u"}, "spec": {"nodeName": node, **(spec or {})}}
    return pods.from_object(pod | {"status": {"phase": "Failed", **status}})


def one_pod(**spec):
    return Job(distributed={"pods": 1}, **spec)


def ends_and_restarts(job, pod):
    job.see(pod)
    return job.see(pod, after=600) == [StartAttempt(job.status.attempt)]


@pytest.mark.parametrize(
    "pod",
    [
        failed("ContainerStatusUnknown", 137, "The container could not be located when the pod was terminated"),
        failed("Unknown", 255),
        failed("ContainerStatusUnknown", 137, reason="UnexpectedAdmissionError", message=NO_DEVICES),
        failed(reason="UnexpectedAdmissionError", message=NO_DEVICES),
        failed("Unknown", 255, reason="NodeAffinity", message="Pod was rejected: Predicate NodeAffinity failed"),
        failed("Error", 143, reason="Terminated", message="Pod was terminated in response to imminent node shutdown."),
        failed(init=[terminated("supervisor", "Unknown", 255)]),
    ],
)
def test_a_reboot_is_a_lost_node_that_costs_no_retry_and_is_not_avoided(pod):
    job = one_pod(failurePolicy={"maxRetries": 0})
    pod = dataclasses.replace(pod, log=logs.read([*progress(3), "Killed"] if pod.started else []))
    assert [ends_and_restarts(job, pod) for _ in range(3)] == [True] * 3
    assert (job.status.attempts[0].failure.reason, job.status.remedies) == ("NodeLost", None)


def test_a_signal_is_not_named_before_the_kubelet_has_had_time_to_say_why():
    job, killed = one_pod(failurePolicy={"maxRetries": 0}), running(0, exit_code=137, ended_at=START)
    job.see(killed)
    assert not job.status.finished
    job.see(failed("Error", 137, reason="Evicted", message=LOW_ON_DISK))
    assert job.status.reason == "Evicted"


def test_a_silent_node_is_given_up_a_minute_after_its_peers_have_come_to_a_halt():
    job, lost = Job(), running(1, node_silent=True)
    job.see(running(0, [idle(0, 10, True)]), lost)
    assert job.status.phase == "Running"
    job.see(running(0, [idle(0, 70, True)]), lost)
    assert job.status.reason == "NodeLost"


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        ("", "Evicted"),
        ("Container trainer was using 48Ki, request is 0, has larger consumption of ephemeral-storage. ", "Evicted"),
        ("Container trainer was using 19Gi, request is 17Gi, has larger consumption of ephemeral-storage. ", "Evicted"),
        ("Container mesh was using 90Gi, request is 0, has larger consumption of ephemeral-storage. ", "Evicted"),
        ("Container trainer was using 94371840Ki, request is 1Gi, has larger consumption of ephemeral", "DiskFull"),
    ],
)
def test_a_full_node_disk_ends_the_job_only_if_its_own_use_filled_it(use, reason):
    job = one_pod()
    resumes = ends_and_restarts(job, failed("Error", 137, reason="Evicted", message=LOW_ON_DISK + use))
    assert (job.status.attempts[0].failure.reason, resumes) == (reason, reason == "Evicted")


@pytest.mark.parametrize(("steps", "phase"), [(0, "Failed"), (5, "Restarting")])
def test_a_job_that_fills_every_disk_before_its_first_step_is_not_moved_for_ever(steps, phase):
    job = one_pod()
    for _ in range(3):
        job.see(running(0, progress(steps, fromStep=0)))
        ends_and_restarts(job, failed("Error", 137, reason="Evicted", message=LOW_ON_DISK))
    assert (job.status.phase, job.status.attempts[2].failure.reason) == (phase, "Evicted" if steps else "DiskFull")


def test_later_attempts_request_what_the_download_has_turned_out_to_need():
    job = Job(model={"uri": "acme/base"})
    job.fail_and_wait([logs.record("download", sizeBytes=140 * 2**30), *SEGFAULT])
    assert job.pod_spec["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "141Gi"


@pytest.mark.parametrize(
    ("reason", "attempts", "pod"),
    [
        ("GpuUnavailable", 2, lambda node: failed("StartError", 128, NVIDIA_HOOK, node=node)),
        ("GpuUnavailable", 2, lambda node: failed(init=[terminated("a", "StartError", 128, NVIDIA_HOOK)], node=node)),
        ("DependencyMismatch", 1, lambda node: failed("StartError", 128, 'exec: "python3": not found', node=node)),
        ("ContainerStartFailed", 4, lambda node: failed("StartError", 128, "error mounting /data", node=node)),
        ("NodeRefusedPod", 4, lambda node: failed(reason="TopologyAffinityError", node=node)),
        ("NodeRefusedPod", 4, lambda node: failed(reason="OutOfnvidia.com/gpu", node=node)),
        ("NodeRefusedPod", 4, lambda node: failed(reason="UnexpectedAdmissionError", message="no cpus", node=node)),
        ("InitContainerFailed", 4, lambda node: failed(init=[terminated("vault", "Error", 1, "denied")], node=node)),
    ],
)
def test_a_pod_that_no_node_starts_is_named_and_tried_a_bounded_number_of_times(reason, attempts, pod):
    job = one_pod()
    for number in range(9):
        ends_and_restarts(job, pod(f"node{number}"))
    assert (job.status.phase, job.status.reason, job.status.attempt) == ("Failed", reason, attempts)


def test_a_failed_init_container_is_named_and_a_native_sidecar_is_not_taken_for_one():
    job, init = one_pod(), [terminated("mesh", "Error", 137), terminated("vault", "Error", 2, "a\ndenied")]
    job.see(
        failed(init=init, spec={"initContainers": [{"name": "mesh", "restartPolicy": "Always"}, {"name": "vault"}]})
    )
    failure = job.status.attempts[0].failure
    assert (failure.message, failure.evidence[-1]) == ("The init container vault failed with exit code 2.", "denied")


def test_a_sandbox_that_cannot_be_made_shows_at_once_and_is_tried_again_at_the_start_timeout():
    job, stuck = one_pod(failurePolicy={"maxRetries": 1}), pods.Pod("pod0", 0, node="a")
    warnings = [Note("FailedCreatePodSandBox", "failed to assign an IP address to container")]
    job.see(stuck, warnings=warnings)
    assert (job.status.phase, job.status.reason) == ("Pending", "SandboxFailed")
    job.see(stuck, warnings=warnings, after=1800)
    assert job.see(after=5) == [StartAttempt(2)]
    job.see(dataclasses.replace(stuck, node="b"), warnings=warnings, after=1800)
    assert (job.status.phase, job.status.reason) == ("Failed", "SandboxFailed")


def avoiding(node, defaults):
    job = one_pod()
    job.manifest["metadata"]["uid"], job.defaults = "1234", defaults
    for _ in range(2):
        assert job.status.remedies is None
        ends_and_restarts(job, failed(reason="TopologyAffinityError", node=node))
    return job.pod_spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]


@pytest.mark.parametrize(
    ("node", "values"),
    [
        ("ip-10-0-1-2.ec2.internal", ["ip-10-0-1-2.ec2.internal", "ip-10-0-1-2"]),
        ("10.0.1.2", ["10.0.1.2"]),
        ("a" * 62 + "-b", ["a" * 62]),
    ],
)
def test_a_node_that_refuses_a_pod_twice_is_avoided_by_its_host_names_label(node, values):
    requirement = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": values}
    assert avoiding(node, ClusterDefaults()) == [{"matchExpressions": [requirement]}]


def test_for_karpenter_no_node_is_named_at_all():
    requirement = {"key": "avoided.qlorajob.dev/1234", "operator": "DoesNotExist"}
    assert avoiding("a", ClusterDefaults(label_avoided_nodes=True)) == [{"matchExpressions": [requirement]}]


def with_sidecar(pod, **fields):
    return dataclasses.replace(pod, phase="Running", has_sidecars=True, **fields)


def test_sidecars_are_stopped_once_the_job_has_succeeded_and_not_before():
    job, first, second = Job(), with_sidecar(ended(0, COMPLETE, code=0)), with_sidecar(ended(1, code=0))
    assert job.see(running(0), second) == []
    assert (job.see(first, second), job.status.phase) == ([ExpirePod(first), ExpirePod(second)], "Succeeded")
    assert job.see(*(with_sidecar(pod, has_deadline=True) for pod in (first, second))) == []


def test_no_attempt_starts_before_the_last_ones_sidecars_have_been_told_to_stop():
    job, crashed = one_pod(), with_sidecar(ended(0, SEGFAULT))
    job.see(crashed)
    assert job.see(crashed, after=600) == [ExpirePod(crashed)]
    assert job.see(with_sidecar(crashed, has_deadline=True)) == [StartAttempt(2)]
