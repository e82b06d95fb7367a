"""Remedies, suspension, time limits and clean-up, as `decide` sees them."""

import json

import pytest

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.plan import Plan
from qlorajob.diagnosis.pods import Note, Pod
from qlorajob.lifecycle import events
from qlorajob.lifecycle.model import DeleteAttempt, DeletePod, StartAttempt, StopPod
from qlorajob.sizing import fitting, memory
from qlorajob.sizing.shape import ModelShape
from tests.support import logs
from tests.support.lifecycle import COMPLETE, SEGFAULT, Job, ended, progress, running
from tests.support.shapes import LLAMA_8B, LLAMA_70B

OUT_OF_MEMORY = progress(0, fromStep=0) + logs.crashed(logs.OUT_OF_MEMORY, 1)
BAD_GPU = logs.crashed("RuntimeError: CUDA error: uncorrectable ECC error encountered", 1)
NO_GPU = logs.crashed("RuntimeError: No CUDA GPUs are available", 1)
FULL_SHM = logs.crashed("RuntimeError: unable to write to file </dev/shm/torch_1>: No space left on device", 1)


def next_attempt(job):
    return json.loads(job.objects["ConfigMap"]["data"]["plan.json"]), job.pod_spec


def test_out_of_memory_halves_the_micro_batch_then_checkpoints_then_fails():
    job = Job(training={"microBatchSize": 5, "gradientCheckpointing": "never"}, failurePolicy={"maxRetries": 0})
    tried = []
    while job.fail_and_wait(OUT_OF_MEMORY):
        training = next_attempt(job)[0]["training"]
        tried.append((training["microBatchSize"], training["gradientCheckpointing"]))
    assert tried == [(2, "never"), (1, "never"), (1, "always")]
    assert (job.status.reason, job.status.retries) == ("GpuOutOfMemory", None)
    assert job.status.failure.fix.startswith("Lower spec.training.maxLength (now 2048)")


@pytest.mark.parametrize("checkpointing", ["auto", "never", "always"])
@pytest.mark.parametrize(
    ("config", "gibibytes", "length"),
    [(LLAMA_70B, 80, 512), (LLAMA_8B, 15, 512), (LLAMA_8B, 80, 256), (LLAMA_8B, 24, 2048), (LLAMA_8B, 9, 2048)],
)
def test_each_remedy_for_memory_lowers_the_estimate(config, gibibytes, length, checkpointing):
    job = Job(distributed={"pods": 2}, training={"batchSize": 32, "gradientCheckpointing": checkpointing})
    shape, estimates = ModelShape.of(config), []
    while not job.status.finished:
        plan = Plan.model_validate(next_attempt(job)[0])
        work = memory.Workload(shape, plan, 2, memory.Paths.expected(shape, plan, 2))
        fit = fitting.choose(work, length * fitting.most_examples(plan), length, gibibytes * 2**30)
        of_a_short_pass = fitting.fewest_checkpointed_layers(work, 8, 8, gibibytes * 2**30)
        estimates.append((sum(fit.estimate.parts.values()), -of_a_short_pass))
        chosen = {
            "microBatchSize": fitting.most_examples(plan),
            "microBatchTokens": fit.micro_batch_tokens,
            "longestExampleTokens": length,
            "uncheckpointedLayers": shape.layers - fit.checkpointed_layers,
        }
        job.fail_and_wait(progress(0, fromStep=0, **chosen) + logs.crashed(logs.OUT_OF_MEMORY, 1))
    assert estimates == sorted(set(estimates), reverse=True)
    assert (chosen["microBatchTokens"], chosen["uncheckpointedLayers"], of_a_short_pass) == (length, 0, shape.layers)


def test_a_dropped_fast_path_is_in_the_status_and_is_told_once():
    job, dropped = Job(), [{"name": "packing", "reason": f"it said hf_{'a' * 34}"}]
    told = []
    for step in (0, 1):
        before = job.status
        job.see(running(0, progress(step, optimisationsDropped=dropped)), running(1))
        told += [each.message for each in events.between(before, job.status) if each.reason == "OptimisationDropped"]
    assert told == ["The job trains without packing, as it said [redacted]."]
    assert job.status.to_wire()["optimisationsDropped"] == [{"name": "packing", "reason": "it said [redacted]"}]


def test_the_fix_shows_the_micro_batch_that_the_pods_chose():
    job = Job(failurePolicy={"remediate": False})
    job.fail_and_wait(progress(1, microBatchSize=6) + logs.crashed(logs.OUT_OF_MEMORY, 1))
    assert "microBatchSize (now 6)" in job.status.failure.fix


@pytest.mark.parametrize(
    ("spec", "lines"),
    [
        ({"failurePolicy": {"remediate": False}}, OUT_OF_MEMORY),
        ({"script": {"uri": "file:///a.py"}}, OUT_OF_MEMORY),
        ({}, logs.crashed(logs.OUT_OF_MEMORY, 1)),
        ({}, progress(1) + logs.launcher_summary(1, code=-9)),
    ],
    ids=["turned off", "a script", "while loading", "the host's memory beside GPUs"],
)
def test_a_smaller_batch_is_not_tried_where_it_cannot_help(spec, lines):
    job = Job(**spec)
    assert (job.fail_and_wait(lines), job.status.phase, job.status.remedies) == ([], "Failed", None)


def test_shared_memory_grows_up_to_the_memory_limit():
    job, sizes = Job(pod={"resources": {"limits": {"memory": "10Gi"}}}), []
    while job.fail_and_wait(FULL_SHM):
        sizes += [
            volume["emptyDir"]["sizeLimit"] for volume in next_attempt(job)[1]["volumes"] if volume["name"] == "shm"
        ]
    assert (sizes, job.status.reason) == (["8192Mi", "10240Mi"], "SharedMemoryExhausted")


def test_a_bad_node_is_avoided_in_every_term_and_is_the_cause_if_no_other_has_room():
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    job = Job(pod={"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}})
    pods = ended(0, logs.crashed(logs.PEER_LOST), node="good"), ended(1, BAD_GPU, node="bad")
    assert job.see(*pods) + job.see(*pods, after=5) == [StartAttempt(2)]
    elsewhere = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["bad"]}
    assert next_attempt(job)[1]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"] == [
        {"matchExpressions": [*term["matchExpressions"], elsewhere]} for term in terms
    ]
    job.see(Pod("pod0", 0, waiting=Note("Unschedulable")), after=1800)
    assert (job.status.phase, job.status.failure.reason, job.status.failure.node) == (
        "Failed",
        "GpuHardwareFault",
        "bad",
    )


def test_no_node_is_blamed_where_every_pod_fails_alike():
    job = Job()
    job.see(running(0, node="a"), ended(1, NO_GPU, node="b"), after=15)
    job.see(ended(0, NO_GPU, node="a"), ended(1, NO_GPU, node="b"))
    assert (job.status.phase, job.status.reason) == ("Failed", "GpuUnavailable")


def test_a_missing_gpu_gets_one_other_node():
    job = Job(distributed={"pods": 1})
    job.see(ended(0, NO_GPU, node="a"))
    assert job.see(ended(0, NO_GPU, node="a"), after=5) == [StartAttempt(2)]
    job.see(ended(0, NO_GPU, node="b"))
    assert (job.status.phase, job.status.remedies.avoided_nodes) == ("Failed", ["a"])


def test_suspension_saves_stops_and_resumes_at_no_cost_even_if_it_is_taken_back_midway():
    job = Job(failurePolicy={"maxRetries": 0})
    job.manifest["spec"]["suspend"] = True
    pods = running(0, progress(3)), Pod("pod1", 1)
    assert job.see(*pods) == [StopPod(pods[0]), DeletePod(pods[1])]
    job.manifest["spec"]["suspend"] = False
    assert job.see(running(0, has_deadline=True), after=60) == []
    stopped = ended(0, progress(4, checkpointStep=4), code=143)
    job.see(stopped)
    assert (job.status.attempts[0].checkpoint_step, job.status.attempts[0].failure) == (4, None)
    assert job.see(stopped, after=5) == [StartAttempt(2)]


def test_a_job_that_is_suspended_from_the_start_makes_nothing_and_holds_no_sync():
    job = Job(suspend=True)
    assert (job.first, job.status.phase, job.conditions) == ([], "Suspended", {"Suspended"})
    assert "Ready" not in [condition.type for condition in job.status.conditions]


def test_the_time_limit_spans_attempts_and_lets_the_pods_save():
    job = Job(activeDeadlineSeconds=100)
    job.see(running(0), running(1), after=59)
    job.fail_and_wait(SEGFAULT)
    assert job.see(running(0), running(1), after=39) == []
    assert job.see(running(0), running(1)) == [StopPod(running(0)), StopPod(running(1))]
    job.see(ended(0, code=143), ended(1, code=143))
    assert (job.status.phase, job.status.reason) == ("Failed", "DeadlineExceeded")


def test_children_go_after_their_time_to_live_and_once_their_attempt_is_forgotten():
    job = Job(ttlSecondsAfterFinished=60)
    for _ in range(10):
        job.see(running(0), running(1))
        job.see(gang=None)
        job.see(gang=None, after=600)
    assert job.see(running(0), running(1), kept=[1, 2, 11]) == [DeleteAttempt(1)]
    pods = ended(0, COMPLETE, code=0), ended(1, code=0)
    assert job.see(*pods, kept=[2, 11]) + job.see(*pods, kept=[2, 11], after=59) == []
    assert job.see(*pods, kept=[2, 11]) == [DeleteAttempt(2), DeleteAttempt(11)]


@pytest.mark.parametrize(
    ("pod", "field"),
    [
        ({"image": "elsewhere/a:1"}, "image"),
        ({"serviceAccountName": "admin"}, "serviceAccountName"),
        ({"ipcLock": True}, "ipcLock"),
    ],
)
def test_what_the_administrator_has_not_allowed_starts_nothing(pod, field):
    job = Job(suspend=True, pod={"image": "ours/a:1", "serviceAccountName": "trainer"})
    job.defaults = ClusterDefaults(allowed_images=["ours/*"], allowed_service_accounts=["trainer"])
    assert (job.see(gang=None), job.status.phase) == ([], "Suspended")
    job.manifest["spec"] |= {"suspend": False, "pod": pod}
    assert (job.see(gang=None), job.status.message.partition(":")[0]) == ([], f"spec.pod.{field}")
