"""Shrinking, growing and edits of a live job, as `decide` sees them."""

import json

import pytest

from qlorajob.cli import text
from qlorajob.lifecycle import events
from qlorajob.lifecycle.model import DeletePod, Gang, HoldRoom, ReleaseRoom, StartAttempt, StopPod
from tests.support import logs
from tests.support.lifecycle import SEGFAULT, Job, ended, progress, running, unplaced

OUT_OF_MEMORY = logs.crashed(logs.OUT_OF_MEMORY)


def plan(job):
    return json.loads(job.objects["ConfigMap"]["data"]["plan.json"])


def shape(job):
    return job.status.pods, job.objects["Job"]["spec"]["completions"], plan(job)["worldSize"]


def stop(job, pods, **seen):
    """The pods have been asked to stop. Returns the actions up to the next attempt."""
    stopped = [ended(index, code=143) for index in range(pods)]
    return job.see(*stopped, **seen) + job.see(*stopped, after=0, **seen)


def shrink(job, to):
    pods = [running(index) if index < to else unplaced(index) for index in range(job.status.pods)]
    assert job.see(*pods) + job.see(*pods, after=59) == []
    assert job.see(*pods) == [*map(StopPod, pods[:to]), *map(DeletePod, pods[to:])]
    assert stop(job, to) == [StartAttempt(job.status.attempt)]
    return job


def shrunk(pods=2, to=1, **distributed):
    return shrink(Job(distributed={"pods": pods, "minPods": 1, **distributed}, failurePolicy={"maxRetries": 0}), to)


def train(job, after=1, eta=86_400, **seen):
    lead = running(0, progress(2, fromStep=1, etaSeconds=eta))
    return job.see(lead, *map(running, range(1, job.status.pods)), after=after, **seen)


def load(job, seconds):
    job.see(*map(running, range(job.status.pods)))
    train(job, after=seconds)


def test_a_job_goes_on_with_the_pods_that_can_be_placed_and_says_why():
    job = shrunk(pods=4, to=3)
    assert (shape(job), job.status.retries) == ((3, 3, 3), None)
    assert job.status.pods_reason.startswith("Only 3 of 4 pods could be placed (Unschedulable: 0/2 nodes")
    train(job)
    assert (job.status.phase, "has 3 of its 4 pods" in job.status.message) == ("Running", True)
    explained = text.explanation(job.status)
    assert ("It has 3 of its 4 pods. Only 3" in explained, "4 pods): Shrunk\nAttempt 2" in explained) == (True, True)


def test_with_fewer_than_its_least_a_job_frees_what_it_holds():
    job, pods = Job(distributed={"pods": 3, "minPods": 2}), [running(0), unplaced(1), unplaced(2)]
    job.see(*pods)
    job.see(*pods, after=60)
    assert (job.status.reason, job.see(ended(0), after=5), job.status.pods) == ("Unschedulable", [StartAttempt(2)], 3)


def test_a_job_grows_back_once_its_placeholders_have_run_for_a_while():
    job = shrunk()
    load(job, seconds=100)
    assert train(job, after=99) == []
    assert train(job) == [HoldRoom(1)]
    assert train(job, after=3600, placeholders=[unplaced(0)]) == []
    room, before = [running(0, started_at=job.now)], job.status
    assert train(job, after=9, placeholders=room) == []
    assert [type(action) for action in train(job, placeholders=room)] == [StopPod]
    assert [event.message for event in events.between(before, job.status) if event.reason == "Resized"] == [
        "The job goes from 1 to 2 pods. There is room for 2 of 2 pods again."
    ]
    assert stop(job, 1, placeholders=room) == [ReleaseRoom(), StartAttempt(3)]
    assert (shape(job), [each.stopped_for for each in job.status.attempts]) == ((2, 2, 2), ["Shrunk", "Grown", None])


def test_with_room_for_some_pods_a_job_waits_a_minute_for_the_rest():
    job = shrunk(pods=4)
    load(job, seconds=10)
    assert train(job, after=30) == [HoldRoom(3)]
    room = [running(0, started_at=job.now), running(1, started_at=job.now, node_silent=True), unplaced(2)]
    assert train(job, after=59, placeholders=room) == []
    train(job, placeholders=room)
    assert job.status.pods == 2


def test_room_that_comes_and_goes_makes_a_job_wait_twice_as_long_each_time():
    job, waits = shrunk(), []
    for _ in range(4):
        load(job, seconds=10)
        waits.append(next(seconds for seconds in range(10, 999, 10) if train(job, after=10)))
        train(job, after=10, placeholders=[running(0, started_at=job.now)])
        stop(job, 1)
        shrink(job, to=1)
    assert waits == [30, 60, 120, 240]


def test_a_job_does_not_restart_to_save_less_time_than_that_takes():
    job = shrunk()
    load(job, seconds=100)
    assert train(job, after=100, eta=202) == [HoldRoom(1)]
    assert train(job, eta=200, placeholders=[running(0, started_at=job.now)]) == [ReleaseRoom()]


@pytest.mark.parametrize("edit", [{"suspend": True}, {"distributed": {"pods": 1}}, {"activeDeadlineSeconds": 1}])
def test_placeholders_go_when_the_job_has_no_more_use_for_them(edit):
    job = shrunk()
    load(job, seconds=10)
    train(job, after=30)
    job.edit(**edit)
    assert train(job, placeholders=[])[0] == ReleaseRoom()


def test_a_suspended_job_asks_for_all_its_pods_again():
    job = shrunk()
    job.edit(suspend=True)
    train(job)
    stop(job, 1)
    job.edit(suspend=False)
    assert (job.see(after=5), shape(job)) == ([StartAttempt(3)], (2, 2, 2))


def test_shards_that_do_not_fit_in_fewer_pods_raise_the_least_number():
    job = shrunk(pods=4, strategy="fsdp")
    job.see(ended(0, OUT_OF_MEMORY))
    assert (job.see(ended(0), after=5), shape(job), job.status.fewest_pods) == ([StartAttempt(3)], (4, 4, 4), 2)
    pods = [running(0), *map(unplaced, (1, 2, 3))]
    job.see(*pods)
    job.see(*pods, after=60)
    assert (job.status.reason, job.status.pods) == ("Unschedulable", 4)


@pytest.mark.parametrize(("placed", "pods"), [(2, 4), (3, 3)])
def test_a_job_does_not_shrink_below_what_the_trainer_has_estimated(placed, pods):
    job = Job(distributed={"pods": 4, "minPods": 1, "strategy": "fsdp"})
    job.see(running(0, progress(1, fewestPods=3)), *map(running, (1, 2, 3)))
    job.see()
    job.see(after=5)
    for after in (1, 60):
        job.see(*(running(index) if index < placed else unplaced(index) for index in range(4)), after=after)
    assert job.status.pods == pods


def test_more_pods_are_no_cure_for_a_model_that_each_rank_holds_whole():
    job = shrunk()
    job.see(ended(0, OUT_OF_MEMORY))
    assert (job.status.phase, job.status.reason) == ("Failed", "GpuOutOfMemory")


@pytest.mark.parametrize(
    "edit",
    [
        {"distributed": {"pods": 1}},
        {"distributed": {"pods": 3, "gpusPerPod": 2}},
        {"distributed": {"strategy": "fsdp"}},
        {"training": {"microBatchSize": 2}},
        {"training": {"gradientCheckpointing": "always"}},
    ],
)
def test_an_edit_of_the_shape_saves_and_goes_on_at_no_cost(edit):
    job = Job(failurePolicy={"maxRetries": 0})
    train(job)
    job.edit(**edit)
    assert [type(action) for action in train(job)] == [StopPod, StopPod]
    assert (stop(job, 2), job.status.attempts[0].stopped_for) == ([StartAttempt(2)], "Edited")
    assert plan(job) | {"owner": None} == plan(Job(**edit)) | {"owner": None}
    assert train(job) == []


def test_an_edit_is_not_taken_for_the_end_of_the_pods_that_it_adds_or_drops():
    job = Job(script={"uri": "file:///a.py"})
    job.see(running(0), running(1))
    job.edit(distributed={"pods": 1})
    job.see(ended(0, code=0), running(1))
    assert not job.status.finished


@pytest.mark.parametrize("edit", [{"distributed": {"minPods": 1}}, {"pod": {"sharedMemory": "1Gi"}}])
def test_an_edit_that_needs_no_restart_causes_none(edit):
    job = Job()
    train(job)
    job.edit(**edit)
    assert train(job) == []


def test_a_job_that_has_made_its_last_step_is_left_to_finish():
    job = Job()
    job.see(running(0, progress(9)), running(1))
    job.edit(distributed={"pods": 1})
    assert job.see(running(0, progress(9)), running(1)) == []


def test_an_edited_micro_batch_replaces_the_remedys():
    job = Job(training={"microBatchSize": 8})
    job.fail_and_wait(progress(0, fromStep=0) + logs.crashed(logs.OUT_OF_MEMORY, 1))
    assert plan(job)["training"]["microBatchSize"] == 4
    job.edit(training={"microBatchSize": 1})
    train(job)
    stop(job, 2)
    assert (plan(job)["training"]["microBatchSize"], job.status.remedies) == (1, None)


def test_a_wrong_edit_neither_stops_nor_fails_a_job_that_has_begun():
    job = Job()
    train(job)
    job.edit(distributed={"pods": 64})
    before = job.status
    assert (train(job), job.status.phase) == ([], "Running")
    (event,) = events.between(before, job.status)
    assert (event.reason, event.message.partition(":")[0]) == ("EditRejected", "spec.training.batchSize")
    assert event.message in text.explanation(job.status)
    assert (job.fail_and_wait(SEGFAULT), job.status.phase, job.status.reason) == ([], "Restarting", "InvalidSpec")
    job.edit(distributed={"pods": 4})
    assert (job.see(), job.status.rejected_edit, shape(job)) == ([StartAttempt(2)], None, (4, 4, 4))


@pytest.mark.parametrize("edit", [{"distributed": {"pods": 64}}, {"pod": {"env": []}}])
def test_nor_does_it_fail_a_job_whose_bucket_is_named_by_its_pods_variables(edit):
    job = Job(output={"uri": "az://runs/a"}, pod={"env": [{"name": "AZURE_STORAGE_ACCOUNT_NAME", "value": "team"}]})
    train(job)
    job.edit(**edit)
    assert (train(job), job.status.phase, bool(job.status.rejected_edit)) == ([], "Running", True)


@pytest.mark.parametrize(("pods", "restarts"), [(2, False), (3, True)])
def test_an_attempt_that_an_older_operator_began_goes_on_unless_it_has_been_edited(pods, restarts):
    job = Job()
    job.status = job.status.changed(applied=None, pods=None).with_last_attempt(pods=None, ranks_per_pod=None)
    job.edit(distributed={"pods": pods})
    assert bool(job.see(running(0), running(1), gang=Gang(size=2))) == restarts
