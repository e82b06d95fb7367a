"""The built-in trainer on two real nodes."""

import json

import pytest

from tests.support import jobs, models, pictures
from tests.support.cluster import eventually


# In `make test`, test_healing.py trains under DDP and torchrun.
@pytest.mark.parametrize("launcher", [pytest.param("torchrun", marks=pytest.mark.long), "accelerate"])
def test_two_pods_give_one_processs_losses_and_an_output_that_outlives_them(
    cluster, training, tiny_model, undisturbed, launcher
):
    unknown_user = {"securityContext": {"runAsUser": 4321}} if launcher == "accelerate" else {}
    distributed = {"pods": 2, "launcher": launcher, "strategy": "zero3" if launcher == "accelerate" else "ddp"}
    cluster.apply(training(launcher, distributed=distributed, pod=unknown_user))
    status = cluster.finished(launcher)
    assert (status["phase"], status["progress"]["step"], status["attempt"]) == ("Succeeded", 6, 1), status
    log = cluster.kubectl("logs", "-l", f"qlorajob.dev/job={launcher}", "--tail=-1").stdout
    assert ('"kind":"exit"' in log, jobs.library_warnings_in(log)) == (True, [])
    cluster.kubectl("delete", "qlj", launcher)
    eventually(lambda: not cluster.children("configmaps,services,jobs,pods", launcher))

    report = jobs.report_in(cluster.volume / launcher)
    assert (report["worldSize"], report["evalLossAfter"]) == (2, status["result"]["evalLossAfter"])
    assert report["losses"] == pytest.approx(undisturbed(), abs=1e-3)
    assert models.adapter_changes_logits(tiny_model, cluster.volume / launcher / "adapter")


def test_two_pods_shard_a_vision_model_and_give_one_processs_losses(cluster, training, tmp_path):
    model, rows = pictures.write_model("Qwen3.5", tmp_path / "seeing-model"), pictures.write_rows(tmp_path / "pictures")
    settings = {"epochs": None, "maxSteps": 4, "batchSize": 8}
    places = {"model": {"uri": cluster.add_to_volume(model)}, "dataset": {"uri": cluster.add_to_volume(rows)}}
    cluster.apply(training("vision", distributed={"pods": 2, "strategy": "fsdp"}, training=settings, **places))
    jobs.run(
        jobs.tiny_training("alone", *(f"file://{each}" for each in (model, rows, tmp_path / "out")), training=settings),
        tmp_path,
    )
    status = cluster.finished("vision")
    assert (status["phase"], status["attempt"]) == ("Succeeded", 1), status
    report = jobs.report_in(cluster.volume / "vision")
    assert (report["shardRanks"], report["losses"]) == (
        2,
        pytest.approx(jobs.report_in(tmp_path / "out")["losses"], abs=1e-3),
    )


def test_each_warning_about_the_data_is_in_the_log_an_event_the_status_and_the_report(cluster, training, tmp_path):
    good = {"prompt": "Help?", "completion": "Yes."}
    rows = [good, good | {"label": False}, good | {"context": "The manual."}]
    (path := tmp_path / "warned.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = {"uri": cluster.add_to_volume(path), "evalFraction": 0}
    cluster.apply(training("warned", dataset=dataset, distributed={"pods": 1}))
    warnings = cluster.finished("warned")["result"]["warnings"]
    assert [each.partition("), ")[0] for each in warnings] == [
        f"In 1 of 3 rows (first: warned.jsonl line {n}" for n in (2, 3)
    ]
    log = cluster.kubectl("logs", "-l", "qlorajob.dev/job=warned", "--tail=-1").stdout
    assert [f"qlorajob: Warning: {each}" in log for each in warnings] == [True, True]
    assert jobs.report_in(cluster.volume / "warned")["warnings"] == warnings
    eventually(lambda: cluster.events("warned").count("TrainingWarning") == 2)
    cluster.kubectl("delete", "qlj", "warned")


def test_gpus_that_are_not_there_fail_the_job_instead_of_training_on_the_cpu(cluster, training):
    small_nodes = {"resources": {"requests": {"cpu": "500m"}}}
    cluster.apply(training("gpus", distributed={"pods": 2, "gpusPerPod": 3}, pod=small_nodes))
    status = cluster.finished("gpus")
    assert (status["reason"], status["attempt"]) == ("GpuUnavailable", 1)
    pods = cluster.children("pods", "gpus")
    assert {pod["spec"]["nodeName"] for pod in pods} == {"node1", "node2"}
    assert [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods] == [{"nvidia.com/gpu": "3"}] * 2
    assert not (cluster.volume / "gpus").exists()


@pytest.mark.parametrize("guard", [pytest.param(False, marks=pytest.mark.long), True])
def test_a_device_map_under_zero3_trains_only_when_guarded(cluster, tiny_model, guard):
    """The image has no compiler, so in `make test-full` this also shows that DeepSpeed's extensions are built in."""
    code, job = jobs.example_objects("failures/device-map-zero3")
    changes = {"model": {"uri": cluster.add_to_volume(tiny_model)}, "script": {"guard": guard}}
    cluster.apply(code, jobs.merged(job, {"spec": changes | {"distributed": {"gpusPerPod": 0, "pods": 2}}}))
    status = cluster.finished("device-map-zero3")
    assert (status["phase"], status.get("reason")) == (
        ("Succeeded", None) if guard else ("Failed", "ShardingIncompatible")
    )
    assert cluster.events("device-map-zero3").count("DeviceMapRemoved") == guard
