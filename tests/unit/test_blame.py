"""Which rank or GPU is to blame: by the flight recorders, the ranks' ends, the retries and the compute times."""

import dataclasses
import json

import pytest

from qlorajob.cli import text
from qlorajob.controller.cache import Cache
from qlorajob.controller.metrics import Metrics
from qlorajob.lifecycle import events, launching
from qlorajob.planning.validation import validate
from qlorajob.render.launch import Site
from qlorajob_trainer.stragglers import Effort, slowest
from tests.support import logs
from tests.support.lifecycle import Job, ended, progress, running

ILLEGAL_ACCESS = "RuntimeError: CUDA error: an illegal memory access was encountered"


def state(rank, number, name="all_reduce", finished=False, routine=True, **fields):
    collective = {"number": number, "name": name, "sizes": "[4]", "finished": finished, "isRoutine": routine}
    stack = [{"file": "/code/train.py", "line": 10, "function": "main"}]
    return {
        "rank": rank,
        "steps": 3,
        "ended": False,
        "waiting": False,
        "stack": stack,
        "collective": collective,
    } | fields


def hung(*ranks):
    return [logs.record("idle", seconds=600, ranks=ranks)]


def end(how, rank_state, **fields):
    return logs.record("end", how=how, rank=rank_state["rank"], state=rank_state | {"ended": True}, **fields)


def failure_after(job, *pods):
    job.see(*pods, after=60)
    return job.status.attempts[-1].failure


@pytest.mark.parametrize(
    ("ranks", "reason", "account"),
    [
        ([state(0, 9), state(1, 8, finished=True)], "RankStalled", "never entered collective 9 (all_reduce)"),
        ([state(0, 9), state(1, 9, "barrier"), state(2, 9)], "CollectiveTimeout", "entered barrier as collective 9"),
        ([state(0, 9), state(1, 9, "barrier", routine=False)], "CollectiveTimeout", "where rank 0 entered all_reduce"),
        ([state(0, 9), state(1, 9, "barrier", steps=4)], "CollectiveTimeout", "entered barrier"),
        ([state(0, 9), state(1, 9, collective=None)], "RankStalled", "never entered collective 9 (all_reduce)"),
    ],
)
def test_the_recorders_name_the_rank_that_broke_step(ranks, reason, account):
    job = Job(distributed={"pods": len(ranks)})
    failure = failure_after(job, *(running(rank["rank"], hung(rank)) for rank in ranks))
    assert (failure.reason, failure.rank, failure.pod) == (reason, 1, "pod1")
    assert account in failure.message


@pytest.mark.parametrize(("woke_at", "rank"), [(1000, 1), (500, 0)])
def test_the_recorders_explain_a_time_out_that_has_ended_the_hang(woke_at, rank):
    timed_out = [
        logs.record("error", rank=0, time=1000, lines=["RuntimeError: Timed out waiting 9ms for recv operation"])
    ]
    victim = ended(0, [*hung(state(0, 9)), logs.record("active", time=woke_at), *timed_out])
    assert failure_after(Job(), victim, running(1, hung(state(1, 9, "barrier", routine=False)))).rank == rank


def test_ranks_in_the_same_collective_are_not_told_apart():
    failure = failure_after(Job(), running(0, hung(state(0, 9))), running(1, hung(state(1, 9))))
    assert "every rank has waited in collective 9 (all_reduce)" in failure.message


def test_a_deserter_whose_pod_has_succeeded_explains_the_hang_of_its_peers():
    deserter = ended(1, [end("finished", state(1, 8, finished=True))], code=0)
    failure = failure_after(Job(), running(0, hung(state(0, 9))), deserter)
    assert (failure.reason, failure.rank, failure.pod) == ("RankStalled", 1, "pod1")
    assert failure.fix.startswith("Make every rank run the same number of steps")


def test_a_rank_that_made_all_its_collectives_has_not_deserted():
    lost = [*logs.crashed("ConnectionResetError: Connection reset by peer"), end("failed", state(0, 9, finished=True))]
    done = ended(1, [end("finished", state(1, 9, finished=True))], code=0)
    assert failure_after(Job(), ended(0, lost), done).rank == 0


@pytest.mark.parametrize(
    ("out_of_memory", "reason", "phase"),
    [(True, "HostOutOfMemory", "Failed"), (False, "Killed", "Restarting"), (None, "HostOutOfMemory", "Failed")],
)
@pytest.mark.parametrize(
    "lines", [logs.launcher_summary(1, -9), logs.crashed("RuntimeError: worker is killed by signal: Killed.", 1)]
)
def test_the_cgroup_says_whether_a_kill_was_for_memory(lines, out_of_memory, reason, phase):
    job = Job()
    failure = failure_after(job, running(0), ended(1, [*lines, logs.record("exit", code=1, outOfMemory=out_of_memory)]))
    assert (failure.reason, job.status.phase) == (reason, phase)


def test_what_a_living_peer_has_printed_does_not_outweigh_a_crash():
    failure = failure_after(Job(), running(0, [logs.OUT_OF_MEMORY]), ended(1, logs.launcher_summary(1, -11)))
    assert (failure.reason, failure.rank) == ("NativeCrash", 1)


def crash(job, rank, step, gpu):
    where = state(rank, 9, gpu=gpu, position={"phase": "training", "step": step})
    lines = [*logs.crashed(ILLEGAL_ACCESS, rank), end("failed", where)]
    pods = [ended(0, lines, node="node-a"), ended(1, logs.crashed(logs.PEER_LOST, 3), node="node-b")]
    job.see(*pods)
    job.see(*pods, after=600)
    return job.status


@pytest.mark.parametrize(
    ("second", "phase", "reason", "words"),
    [
        ((0, 7, "GPU-b"), "Failed", "CudaKernelError", "step 7 too on another GPU, so the fault is the job's own"),
        ((0, 7, "GPU-a"), "Failed", "CudaKernelError", "on the same GPU, so the fault is most likely the job's own"),
        ((1, 7, "GPU-a"), "Restarting", "GpuHardwareFault", "rank 0 at step 7 and rank 1 at step 7"),
        ((1, 30, "GPU-a"), "Restarting", "GpuHardwareFault", "follows the GPU GPU-a"),
        ((0, 30, "GPU-b"), "Restarting", "CudaKernelError", "a GPU kernel failed."),
    ],
)
def test_the_retries_tell_the_jobs_crash_from_a_gpus(second, phase, reason, words):
    job = Job(distributed={"gpusPerPod": 2})
    crash(job, 0, 7, "GPU-a")
    files = launching.config_files(validate(job.manifest, job.status), 2, Site("", "", "", 1), str)
    assert json.loads(files["launch.json"])["gpu_rotation"] == 1
    status = crash(job, *second)
    failure = status.attempts[1].failure
    assert (status.phase, failure.reason, words in failure.message) == (phase, reason, True), failure.message
    assert status.remedies.avoided_nodes == ["node-a"] * (reason == "GpuHardwareFault")


def test_pods_leave_a_node_whose_gpus_the_image_was_not_built_for():
    job, lines = Job(), logs.crashed("RuntimeError: CUDA error: no kernel image is available for execution", 1)
    assert failure_after(job, running(0, node="new"), ended(1, lines, node="old")).reason == "GpuArchUnsupported"
    assert job.status.remedies.avoided_nodes == ["old"]


def test_a_lone_gpu_is_not_blamed_for_being_the_only_one():
    job = Job(distributed={"pods": 1})
    assert [crash(job, 0, step, "GPU-a").attempts[-2].failure.reason for step in (7, 30)] == ["CudaKernelError"] * 2


@pytest.mark.parametrize(
    ("efforts", "slow"),
    [
        ([(1, 100), (3, 100)], (1, 3)),
        ([(1, 100), (1.1, 95), (2, 100), (1, 105)], (2, 2)),
        ([(1, 100), (1.4, 100)], None),
        pytest.param([(1, 100), (0.9, 20)], None, id="slow for each of few tokens, and on time"),
        pytest.param([(8, 400), (1, 100)], None, id="long examples cost more for each token"),
        pytest.param([(1, 100), (0, 0)], None, id="an idle rank"),
    ],
)
def test_who_is_a_straggler(efforts, slow):
    assert slowest([Effort(*each) for each in efforts]) == slow


def test_a_straggler_is_an_event_a_metric_and_a_line_of_explain_until_it_recovers():
    job, told, cache = Job(distributed={"gpusPerPod": 2}), [], Cache()
    metrics = Metrics(cache)
    labels = {"job_namespace": "ml", "job_name": "job", "rank": "3", "job_node": "node-b"}
    for step, slowdown in enumerate((3.1, 2.9, None, 2.5), 1):
        before, found = job.status, {"stragglerRank": 3, "stragglerSlowdown": slowdown} if slowdown else {}
        job.see(running(0, progress(step, **found)), dataclasses.replace(running(1), node="node-b"))
        told += [event.message for event in events.between(before, job.status) if event.reason == "Straggler"]
        cache.jobs["uid"] = {"metadata": {"namespace": "ml", "name": "job"}, "status": job.status.to_wire()}
        assert metrics.registry.get_sample_value("qlorajob_job_straggler_slowdown", labels) == slowdown
    sentence = "Rank 3 in pod1 on the node node-b takes {} times as long for a token as the others, who wait for it."
    assert told == [sentence.format(3.1)]
    assert f"Straggler: {sentence.format(2.5)}" in text.explanation(job.status)
