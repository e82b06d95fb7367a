"""Trainings that are disturbed, and end with an undisturbed one's losses."""

import json
import shutil

import pytest

from tests.support import jobs, models, s3
from tests.support.trainings import STEPS, apart, assert_no_step_repeated, once_training, outcomes

KILL_THE_RANK = "for p in /proc/[0-9]*; do grep -qaz ^RANK= $p/environ && kill -SEGV ${p#/proc/}; done; true"
# Kills its process once half of the second checkpoint is written.
DIE_WHILE_SAVING = """
import os, sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("optimizer.pt") and "w" in str(arguments[1]):
        if os.path.exists(os.environ["QLORAJOB_OUTPUT"] + "/checkpoints") and not os.path.exists(__file__ + ".died"):
            open(__file__ + ".died", "w").close()
            os.kill(os.getpid(), 11)
sys.addaudithook(hook)
"""


def test_an_eviction_and_a_suspension_cost_no_step(cluster, training, undisturbed):
    settings = STEPS | {"microBatchSize": 2, "checkpointEverySteps": 1000}
    cluster.apply(training("moved", training=settings, distributed={"pods": 2}))
    cluster.evict(victim := once_training(cluster, "moved", 1)[1]["metadata"]["name"])
    once_training(cluster, "moved", 2)
    cluster.kubectl("patch", "qlj", "moved", "--type=merge", "-p", '{"spec": {"suspend": true}}')
    cluster.kubectl("wait", "--for=condition=Suspended", "qlj/moved", "--timeout=120s")
    assert cluster.all_stopped("moved")
    cluster.cli("resume", "moved")
    status = cluster.finished("moved", seconds=360)
    first, second, third = status["attempts"]
    assert (outcomes(status), first["failure"]["pod"]) == (["Evicted", "Suspended", None], victim)
    assert_no_step_repeated(first, second)
    assert third["fromStep"] == second["lastStep"] < 300
    assert jobs.report_in(cluster.volume / "moved")["losses"] == pytest.approx(undisturbed(**STEPS), abs=1e-3)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_one_job_survives_an_eviction_a_killed_rank_a_suspension_and_a_lost_node(cluster, training, undisturbed):
    steps = STEPS | {"maxSteps": 700, "learningRate": 0.0003}
    spread = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart("tried")}]}
    job = training(
        "tried",
        training=steps | {"microBatchSize": 1, "checkpointEverySteps": 10},
        distributed={"pods": 2},
        failurePolicy={"maxRetries": 1, "stallTimeoutSeconds": 60},
        pod={"affinity": {"podAntiAffinity": spread}},
    )
    cluster.apply(job)
    cluster.evict(once_training(cluster, "tried", 1)[0]["metadata"]["name"])
    cluster.kubectl("exec", once_training(cluster, "tried", 2)[1]["metadata"]["name"], "--", "sh", "-c", KILL_THE_RANK)
    once_training(cluster, "tried", 3)
    cluster.cli("suspend", "tried")
    cluster.kubectl("wait", "--for=condition=Suspended", "qlj/tried", "--timeout=120s")
    cluster.cli("resume", "tried")
    spared = cluster.get("pods", namespace="qlorajob")["items"][0]["spec"]["nodeName"]
    (lost,) = {pod["spec"]["nodeName"] for pod in once_training(cluster, "tried", 4)} - {spared}
    cluster.run("ip", "link", "set", lost, "down")
    try:
        status = cluster.finished("tried", seconds=500)
    finally:
        cluster.run("ip", "link", "set", lost, "up")
        cluster.kubectl("wait", "--for=condition=Ready", f"node/{lost}", "--timeout=120s")
    assert outcomes(status) == ["Evicted", "NativeCrash", "Suspended", "NodeLost", None]
    assert_no_step_repeated(*status["attempts"][:2])
    assert_no_step_repeated(*status["attempts"][2:4])
    assert jobs.report_in(cluster.volume / "tried")["losses"] == pytest.approx(undisturbed(**steps), abs=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["zero2", "zero3"])
def test_zero_resumes_exactly_after_a_kill_in_the_middle_of_a_save(cluster, training, undisturbed, tmp_path, strategy):
    (hook := tmp_path / f"hook-{strategy}").mkdir()
    (hook / "sitecustomize.py").write_text(DIE_WHILE_SAVING)
    shutil.rmtree(cluster.volume / hook.name, ignore_errors=True)
    cluster.add_to_volume(hook)
    job = training(
        strategy,
        training={"checkpointEverySteps": 2},
        distributed={"pods": 2, "strategy": strategy},
        failurePolicy={"maxRetries": 1},
        pod={"env": [{"name": "PYTHONPATH", "value": f"/mnt/pvc/demo/{hook.name}"}]},
    )
    cluster.apply(job)
    status = cluster.finished(strategy)
    assert (outcomes(status), status["attempts"][1]["fromStep"]) == (["NativeCrash", None], 2)
    assert jobs.report_in(cluster.volume / strategy)["losses"] == pytest.approx(undisturbed(), abs=1e-3)
    assert not list((cluster.volume / strategy).glob(".staging/*"))


@pytest.mark.long
def test_pods_that_share_only_s3_resume_exactly(cluster, training, undisturbed, tmp_path):
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": s3.KEYS})
    with s3.server(tmp_path, host="10.200.0.1", within=[cluster.state / "run"]) as url:
        job = training(
            "in-s3",
            output={"uri": "s3://bucket/out", "s3": {"endpoint": url, "credentialsSecret": "keys"}},
            training=STEPS | {"microBatchSize": 1},
            distributed={"pods": 2},
            pod={"env": [{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}]},
        )
        cluster.apply(job)
        cluster.evict(once_training(cluster, "in-s3", 1)[0]["metadata"]["name"])
        status = cluster.finished("in-s3")
        report = json.loads(s3.read(url, "out/report.json", within=[cluster.state / "run"]))
    assert outcomes(status) == ["Evicted", None]
    assert_no_step_repeated(*status["attempts"])
    assert report["losses"] == pytest.approx(undisturbed(**STEPS), abs=1e-3)


@pytest.mark.long
def test_pods_with_disks_of_their_own_are_told_to_use_s3(cluster, training):
    cluster.apply(training("apart", output={"uri": "file:///qlorajob/work/out"}, distributed={"pods": 2}))
    failure = cluster.finished("apart")["failure"]
    assert (failure["reason"], "use s3://" in failure["fix"]) == ("VolumeUnavailable", True)


@pytest.mark.long
def test_a_micro_batch_too_large_for_the_memory_limit_is_halved_until_it_fits(cluster, training, tmp_path):
    models.write_unsized_model(tmp_path / "wide", layers=4, wide=2**14)
    spec = {"model": {"uri": cluster.add_to_volume(tmp_path / "wide")}, "dataset": {"evalFraction": 0.0}}
    settings = {"epochs": None, "maxSteps": 2, "batchSize": 64, "microBatchSize": 64, "gradientCheckpointing": "never"}
    cluster.apply(training("greedy", **spec, training=settings, pod={"resources": {"limits": {"memory": "1400Mi"}}}))
    status = cluster.finished("greedy")
    assert (status["phase"], status["attempts"][0]["failure"]["evidence"][0]) == ("Succeeded", "OOMKilled")
    assert status["remedies"]["microBatchSize"] < cluster.get("qlj", "greedy")["spec"]["training"]["microBatchSize"]
    assert "RemedyApplied" in cluster.events("greedy")
    jobs.run(training("roomy", **spec, training=settings), tmp_path, "--volume", f"demo={cluster.volume}")
    healed, expected = (jobs.report_in(cluster.volume / name)["losses"] for name in ("greedy", "roomy"))
    assert healed == pytest.approx(expected, abs=1e-3)
