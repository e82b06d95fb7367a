"""Waiting for nodes and for Kueue, as `decide` sees it."""

import dataclasses
from datetime import timedelta

import pytest

from qlorajob.controller.cache import Cache
from qlorajob.controller.metrics import Metrics
from qlorajob.diagnosis.kubelet import Note
from qlorajob.diagnosis.pods import Pod
from qlorajob.lifecycle.decide import decide
from qlorajob.lifecycle.model import AbortPod, DeleteAttempt, DeletePod, Gang, Observed, StartAttempt
from tests.support import logs
from tests.support.lifecycle import COMPLETE, SEGFAULT, Job, ended, progress, running, unplaced

ADMITTED = Gang(in_queue=True, size=2)
STARTING = dataclasses.replace(ADMITTED, may_create_pods=True)
IN_QUEUE = dataclasses.replace(STARTING, suspended=True)
DAY = 86_400


def preempted(**spec):
    job = Job(**spec)
    job.see(running(0, progress(3, fromStep=0)), running(1))
    job.see()
    assert job.see(after=5) == [StartAttempt(2)]
    return job


def test_a_job_that_has_run_waits_for_nodes_without_a_limit_and_says_for_what():
    job = preempted()
    assert job.see(unplaced(0), unplaced(1), after=3 * DAY) == []
    assert (job.status.phase, job.status.reason, job.status.attempt) == ("Restarting", "Unschedulable", 2)
    assert "Insufficient nvidia.com/gpu" in job.status.message
    assert "waits for as long as that takes" in job.status.message
    observed = Observed(Gang(), [unplaced(0), unplaced(1)])
    assert decide(job.manifest, job.status, observed, job.defaults, job.now).wake_after == timedelta(minutes=1)


def test_after_a_long_wait_for_nodes_the_pods_have_the_whole_start_timeout_to_pull_their_image():
    job, pulling = preempted(), [Pod(f"pod{index}", index, node="a") for index in (0, 1)]
    job.see(unplaced(0), unplaced(1), after=DAY)
    assert job.see(*pulling) + job.see(*pulling, after=1799) == []
    assert job.see(*pulling) == [*map(DeletePod, pulling)]


def test_a_job_that_has_run_does_not_hold_gpus_for_ever_without_its_image():
    job = preempted(failurePolicy={"maxRetries": 1})
    stuck = [Pod(f"pod{index}", index, node="a", waiting=Note("ImagePullBackOff")) for index in (0, 1)]
    for _ in range(2):
        job.see(*stuck)
        job.see(*stuck, after=1800)
        job.see(after=600)
    assert (job.status.phase, job.status.reason, job.status.attempt) == ("Failed", "ImagePullFailed", 3)


def frees_its_gpus(job):
    pods = running(0), unplaced(1)
    assert job.see(*pods) + job.see(*pods, after=299) == []
    return job.see(*pods) == [DeletePod(pods[1]), AbortPod(pods[0])]


def test_placed_pods_free_their_gpus_after_a_bounded_wait_as_often_as_it_takes():
    job = preempted(failurePolicy={"maxRetries": 0})
    for attempt in range(3, 20):
        assert frees_its_gpus(job)
        assert job.see(ended(0), after=300) == [StartAttempt(attempt)]


def test_a_job_that_has_never_run_tries_again_only_within_its_start_timeout():
    job = Job(failurePolicy={"startTimeoutSeconds": 400})
    assert (frees_its_gpus(job), job.status.phase) == (True, "Restarting")
    job.see(ended(0), after=5)
    job.see(unplaced(0), unplaced(1), after=98)
    assert job.status.phase == "Restarting"
    job.see(unplaced(0), unplaced(1))
    assert (job.status.phase, job.status.reason) == ("Failed", "Unschedulable")


def test_each_pod_that_gets_a_node_renews_the_wait_for_the_next():
    job = Job(distributed={"pods": 3})
    job.see(running(0), unplaced(1), unplaced(2))
    job.see(running(0), running(1), unplaced(2), after=299)
    assert job.see(running(0), running(1), unplaced(2), after=299) == []


def test_a_launcher_that_gives_up_on_a_pod_without_a_node_costs_no_retry():
    job = preempted(failurePolicy={"maxRetries": 0})
    job.see(running(0), unplaced(1), gang=ADMITTED)
    assert job.see(running(0), unplaced(1), gang=ADMITTED, after=2000) == []  # Kueue has a time-out of its own
    gave_up = logs.crashed("torch.distributed.DistStoreError: Timed out after 2401 seconds waiting for clients.")
    job.see(ended(0, gave_up), unplaced(1), gang=ADMITTED, after=400)
    assert (job.status.phase, job.status.reason) == ("Restarting", "Unschedulable")


def test_pods_that_have_not_started_are_replaced_when_their_settings_are_edited():
    job = preempted()
    job.see(unplaced(0), unplaced(1))
    job.edit(pod={"nodeSelector": {"pool": "on-demand"}})
    assert job.see(unplaced(0), unplaced(1)) + job.see() + job.see() == [
        *(DeletePod(unplaced(0)), DeletePod(unplaced(1)), StartAttempt(3))
    ]
    assert job.pod_spec["nodeSelector"] == {"pool": "on-demand"}


def admitted(**spec):
    job = Job(**spec)
    job.see(gang=IN_QUEUE)
    job.see(gang=IN_QUEUE, after=DAY)
    assert (job.status.phase, job.status.reason, job.conditions) == ("Suspended", "Queued", {"Suspended"})
    assert job.see(gang=STARTING, after=DAY) == []
    job.see(running(0, progress(5, fromStep=0)), running(1), gang=ADMITTED, after=10)
    return job


def leaving(job):
    return [running(index, deletion_deadline=job.now + timedelta(seconds=120)) for index in (0, 1)]


def test_a_job_that_kueue_suspends_is_kept_and_its_time_in_the_queue_counts_against_no_limit():
    job = admitted(activeDeadlineSeconds=100, failurePolicy={"maxRetries": 0})
    assert (job.see(*leaving(job), gang=IN_QUEUE), job.status.reason) == ([], "Preempted")
    assert (job.see(gang=IN_QUEUE) + job.see(gang=IN_QUEUE, after=DAY), job.status.reason) == ([], "Queued")
    assert job.see(gang=STARTING, after=DAY) == []
    job.see(running(0, progress(4, fromStep=3)), running(1), gang=ADMITTED)
    (attempt,) = job.status.attempts
    assert (attempt.preemptions, attempt.from_step, attempt.last_step, job.status.active_seconds) == (1, 3, 4, 11)
    job.see(ended(0, COMPLETE, code=0), ended(1, code=0), gang=ADMITTED)
    assert job.status.phase == "Succeeded"


def test_gpu_time_is_counted_for_each_admission_and_not_for_the_queue():
    job, metrics = admitted(), Metrics(Cache())

    def see(*pods, **seen):
        before = job.status
        job.see(*pods, **seen)
        metrics.count(before, job.status)

    see(gang=IN_QUEUE, after=100)
    job.edit(suspend=True)
    see(gang=IN_QUEUE, after=DAY)
    see(gang=None)
    outcomes = [{"outcome": outcome} for outcome in ("useful", "lost")]
    assert [metrics.registry.get_sample_value("qlorajob_gpu_seconds_total", each) for each in outcomes] == [200, 0]


def test_pods_that_are_still_leaving_when_kueue_admits_the_job_again_are_no_failure():
    job = admitted()
    old = leaving(job)
    job.see(running(0), running(1), gang=IN_QUEUE)
    assert job.status.reason == "Preempted"
    stopped = ended(1, code=143, deletion_deadline=old[1].deletion_deadline)
    assert job.see(*old, gang=STARTING) + job.see(running(0), stopped, gang=ADMITTED) == []
    job.see(running(0), running(1), gang=ADMITTED)
    assert (job.status.phase, job.status.attempt) == ("Running", 1)


def test_a_job_that_would_start_only_some_pods_is_replaced_but_not_before_kueue_admits_it():
    job = admitted(failurePolicy={"maxRetries": 0})
    spoilt = {"failed_indexes": frozenset({1})}
    for _ in range(2):
        assert job.see(gang=dataclasses.replace(IN_QUEUE, **spoilt), after=DAY) == []
    assert job.see(gang=dataclasses.replace(STARTING, **spoilt)) == [DeleteAttempt(1)]
    assert (job.status.reason, job.see(gang=None, after=5)) == ("Preempted", [StartAttempt(2)])


def test_a_suspension_that_follows_a_failure_stands_too():
    job = admitted()
    job.see(running(0), ended(1, SEGFAULT), gang=ADMITTED)
    job.see(running(0), ended(1, SEGFAULT), gang=ADMITTED, after=10)
    assert job.status.reason == "NativeCrash"
    assert (job.see(ended(1, SEGFAULT), gang=IN_QUEUE, after=DAY), job.status.reason) == ([], "Queued")
    job.edit(suspend=True)
    assert job.see(ended(1, SEGFAULT), gang=IN_QUEUE) == [DeleteAttempt(1)]


@pytest.mark.parametrize(("has_been_preempted", "actions"), [(True, []), (False, [StartAttempt(1)])])
def test_a_job_that_kueue_deactivates_and_deletes_is_not_made_again(has_been_preempted, actions):
    job = admitted() if has_been_preempted else Job()
    job.see(gang=IN_QUEUE)
    assert (job.see(gang=None), job.status.reason) == (actions, "Dequeued" if has_been_preempted else None)


def test_a_job_that_is_to_run_in_another_cluster_is_refused():
    job = Job()
    assert job.see(gang=dataclasses.replace(IN_QUEUE, managed_by="kueue.x-k8s.io/multikueue")) == [DeleteAttempt(1)]
    assert (job.status.phase, job.status.reason) == ("Failed", "QueueUnsupported")
