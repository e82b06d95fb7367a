from datetime import timedelta

import pytest

from qlorajob.diagnosis.pods import Note, Pod
from qlorajob.lifecycle import events
from qlorajob.lifecycle.model import AbortPod, DeletePod, ExpirePod, Gang, StartAttempt, StopCreatingPods
from tests.support import logs
from tests.support.lifecycle import COMPLETE, SEGFAULT, START, Job, ended, idle, progress, running


def test_a_job_is_ready_at_its_first_step_and_complete_with_the_trainers_record():
    job = Job()
    assert (job.first, job.status.phase, job.conditions) == ([StartAttempt(1)], "Pending", {"Reconciling"})
    job.see(running(0, progress(0, fromStep=0)), running(1))
    assert (job.status.phase, job.conditions) == ("Running", {"Reconciling"})
    job.see(running(0, progress(1)), running(1))
    assert (job.status.progress.loss, job.conditions) == (1.5, {"Ready"})
    job.see(ended(0, COMPLETE, code=0), ended(1, code=0))
    assert (job.status.result.eval_loss_after, job.conditions) == (1.0, {"Ready", "Complete", "Finished"})


def test_nothing_new_means_no_new_status():
    job = Job()
    job.see(running(0, progress(1)), running(1))
    before = job.status
    assert job.see(running(0, progress(1)), running(1), after=100) == []
    assert job.status == before


def test_a_launch_that_a_crash_cut_short_is_made_again():
    assert Job().see(gang=None) == [StartAttempt(1)]


@pytest.mark.parametrize(("script", "phase"), [(None, "Restarting"), ({"uri": "file:///a.py"}, "Succeeded")])
def test_exit_0_alone_is_success_only_for_a_script(script, phase):
    job = Job(script=script)
    job.see(ended(0, code=0), ended(1, code=0))
    assert job.status.phase == phase


def test_an_oom_kill_with_exit_0_is_no_success():
    job = Job()
    job.see(ended(0, COMPLETE, code=0), ended(1, code=0, ending=Note("OOMKilled")))
    assert (job.status.failure.reason, job.status.failure.pod) == ("HostOutOfMemory", "pod1")


def test_an_invalid_spec_starts_nothing():
    job = Job(training={"batchSize": 1})
    assert (job.first, job.status.reason, job.conditions) == ([], "InvalidSpec", {"Stalled", "Failed", "Finished"})
    assert job.status.failure.message.startswith("spec.training.batchSize")


def test_a_bad_edit_of_pod_spares_the_running_attempt_and_stops_the_next():
    job = Job()
    job.manifest["spec"]["pod"] = {"sharedMemory": "lots"}
    job.see(running(0), running(1))
    assert job.status.phase == "Running"
    assert (job.fail_and_wait(SEGFAULT), job.status.reason) == ([], "InvalidSpec")


def test_survivors_are_asked_to_stop_and_then_made_to_while_the_verdict_stands():
    job = Job(training={"microBatchSize": 8})
    culprit, survivor = ended(1, logs.crashed(logs.OUT_OF_MEMORY, 1)), running(0)
    assert job.see(survivor, culprit) == [AbortPod(survivor)]
    assert "spec.training.microBatchSize (now 8)" in job.status.failure.fix
    verdict = job.status
    asked = running(0, abort_requested_at=job.now)
    assert job.see(asked, culprit) == []
    assert job.see(asked, culprit, after=10) == [ExpirePod(asked)]
    assert job.see(ended(0, SEGFAULT), culprit) == []
    assert job.status == verdict


def test_a_victim_that_ends_first_is_not_blamed_while_the_culprit_may_still_speak():
    job = Job(failurePolicy={"maxRetries": 0})
    victim = ended(0, logs.crashed(logs.PEER_LOST))
    job.see(victim, running(1))
    assert job.status.phase == "Running"
    job.see(victim, running(1), after=10)
    assert job.status.reason == "PeerLost"


def test_an_error_that_a_running_pod_caught_is_not_the_cause():
    job = Job()
    job.see(running(0, logs.traceback("ImportError: no flash_attn")), ended(1, SEGFAULT))
    assert job.status.reason == "NativeCrash"


def test_an_obstacle_shows_at_once_and_fails_the_job_at_the_start_timeout():
    job = Job()
    pods = [running(0), Pod("pod1", 1, waiting=Note("Unschedulable", "0/2 nodes: Insufficient nvidia.com/gpu"))]
    job.see(*pods)
    assert (job.status.phase, job.status.reason) == ("Pending", "Unschedulable")
    assert job.see(*pods, after=1800) == [DeletePod(pods[1]), AbortPod(pods[0])]
    assert (job.status.phase, job.status.failure.pod) == ("Failed", "pod1")


def test_a_job_that_still_owes_pods_is_closed():
    job = Job()
    actions = job.see(gang=Gang(may_create_pods=True), warnings=[Note("FailedCreate", "exceeded quota")], after=1800)
    assert (actions, job.status.reason) == ([StopCreatingPods(1)], "PodRejected")


def test_a_hang_needs_every_pod_to_be_idle_for_the_whole_timeout():
    job = Job()
    job.see(running(0, [idle(0, 900, True)]), running(1, [idle(1, 900, False), logs.record("active")]))
    job.see(running(0, [idle(0, 900, True)]), running(1, [idle(1, 599, False)]))
    assert job.status.phase == "Running"
    job.see(running(0, [idle(0, 900, True)]), running(1, [idle(1, 600, False)]))
    failure = job.status.attempts[0].failure
    assert (failure.reason, failure.rank, failure.pod) == ("RankStalled", 1, "pod1")
    assert "train.py:11" in failure.message


@pytest.mark.parametrize(
    ("error", "fell_silent_at_once", "reason"),
    [
        (logs.OUT_OF_MEMORY, True, "GpuOutOfMemory"),
        (logs.OUT_OF_MEMORY, False, "RankStalled"),
        ("ImportError: x", True, "RankStalled"),
    ],
)
def test_a_fatal_line_right_before_the_silence_explains_a_hang_but_only_at_the_timeout(
    error, fell_silent_at_once, reason
):
    job = Job()
    for seconds, expected in ((599, None), (600, reason)):
        silent = idle(1, seconds, False, afterError=fell_silent_at_once)
        job.see(running(0, [idle(0, seconds, True)]), running(1, [error, silent]))
        assert job.status.reason == expected


def test_ranks_that_all_wait_are_a_collective_timeout():
    job = Job()
    job.see(running(0, [idle(0, 600, True)]), running(1, [idle(1, 600, True)]))
    assert job.status.reason == "CollectiveTimeout"


def test_a_silent_node_explains_a_hang_and_its_pod_is_not_waited_for():
    job = Job()
    lost = running(1, node_silent=True)
    job.see(running(0, progress(1)), lost)
    assert job.status.phase == "Running"
    job.see(running(0, [idle(0, 600, True)]), lost)
    assert job.status.reason == "NodeLost"
    assert job.see(ended(0), lost, after=5) == [DeletePod(lost)]
    assert job.see(ended(0), running(1, node_silent=True, deletion_deadline=job.now + timedelta(seconds=120))) == [
        StartAttempt(2)
    ]


def test_an_evicted_pod_keeps_its_peers_while_it_saves_and_costs_no_retry():
    job = Job(failurePolicy={"maxRetries": 0})
    evicted = running(1, deletion_deadline=START + timedelta(seconds=120), disruption=Note("EvictionByEvictionAPI"))
    assert (job.see(running(0), evicted), job.status.phase, job.status.reason) == ([], "Restarting", "Evicted")
    assert job.see(running(0)) == [AbortPod(running(0))]
    assert job.see(ended(0), after=5) == [StartAttempt(2)]


def test_a_pod_that_vanished_unseen_was_taken_away():
    job = Job()
    job.see(ended(0, logs.crashed(logs.PEER_LOST)), gang=Gang(failed_indexes=frozenset({0, 1})))
    assert job.status.reason == "Evicted"


def test_the_same_crash_at_the_same_step_is_not_tried_a_third_time():
    job = Job()
    assert job.fail_and_wait(progress(4) + SEGFAULT) == [StartAttempt(2)]
    assert job.fail_and_wait(progress(5) + SEGFAULT) == [StartAttempt(3)]
    assert (job.fail_and_wait(progress(5) + SEGFAULT), job.status.phase) == ([], "Failed")


def test_retries_run_out_unless_a_checkpoint_is_made():
    job = Job(failurePolicy={"maxRetries": 1})
    cut = logs.crashed("OSError: Consistency check failed: file should be of size 9", 1)
    assert job.fail_and_wait(cut) == [StartAttempt(2)]
    assert job.fail_and_wait(progress(5, fromStep=0, checkpointStep=4) + cut) == [StartAttempt(3)]
    assert (job.fail_and_wait(cut), job.status.reason) == ([], "HubUnreachable")


def test_warnings_reach_the_status_and_the_events_once_and_without_secrets():
    job, told = Job(), ["In 1 of 2 rows (first: a.csv line 2), 'label' is false.", "Left out: hf_" + "aB3" * 11]
    before = job.status
    job.see(running(0, [logs.record("warnings", warnings=told), *progress(1)]), running(1))
    shown = [told[0], "Left out: [redacted]"]
    assert [each.message for each in events.between(before, job.status) if each.is_warning] == shown
    before = job.status
    ending = [
        logs.record("complete", rowsRead=2, warnings=each) for each in (told, told[:1])
    ]  # the repeat is shortened
    job.see(ended(0, ending, code=0), ended(1, code=0))
    assert (job.status.result.rows_read, job.status.result.warnings) == (2, shown)
    assert [each.reason for each in events.between(before, job.status)] == ["Succeeded"]
