"""examples/failures, with a tiny model and processes for GPUs. The guarded device-map-zero3 is in tests/e2e."""

import pytest

from tests.support import jobs, models

ON_THE_CPU = {"distributed": {"gpusPerPod": 0, "processesPerPod": 2}, "failurePolicy": {"maxRetries": 0}}


def run_example(name, model, folder, warm=None, **spec):
    *beside, job = jobs.example_objects(f"failures/{name}")
    changes = jobs.merged(ON_THE_CPU | {"model": {"uri": f"file://{model}"}}, spec)
    return jobs.run(jobs.merged(job, {"spec": changes}), folder, beside=beside, warm=warm)


def train_example(name, model, data, folder, **training):
    places = {"dataset": {"uri": f"file://{data}"}, "output": {"uri": f"file://{folder}/out"}}
    settings = {"maxSteps": 6, "batchSize": 7, "microBatchSize": 2, "learningRate": 0.01, **training}
    assert run_example(name, model, folder, training=settings, **places)["phase"] == "Succeeded"
    assert models.adapter_changes_logits(model, folder / "out/adapter")
    report = jobs.report_in(folder / "out")
    assert report["evalLossAfter"] < report["evalLossBefore"]
    return report


def test_a_t5_trains_under_zero3_in_bf16_with_offload_and_checkpointing(tiny_t5, tmp_path):
    few_passes = {"precision": "bf16", "maxSteps": 3, "microBatchSize": 4}  # most processors only emulate bf16
    report = train_example("mixed-dtypes", tiny_t5, jobs.TICKETS, tmp_path, **few_passes)
    assert (report["strategy"], report["precision"]) == ("zero3", "bf16")


def test_plain_text_trains_under_zero3_once_its_collectives_are_tried(tiny_model, tmp_path):
    (text := tmp_path / "wiki.txt").write_bytes(jobs.TICKETS.read_bytes().replace(b"{", b"("))
    assert train_example("missing-collective", tiny_model, text, tmp_path)["rowsRead"] == 160


def test_the_guard_corrects_an_automatic_device_map(tiny_model, tmp_path):
    """Unguarded it fails only where there are two GPUs to spread over: see tests/gpu."""
    status = run_example("device-map-ddp", tiny_model, tmp_path)
    assert (status["phase"], status["progress"]["step"], status["corrections"]) == (
        "Succeeded",
        4,
        ["DeviceMapCorrected"],
    )


def test_a_device_map_under_zero3_fails_unguarded(tiny_model, tmp_path):
    status = run_example("device-map-zero3", tiny_model, tmp_path, warm=True, script={"guard": False})
    assert (status["phase"], status["reason"], status["corrections"]) == ("Failed", "ShardingIncompatible", [])


@pytest.mark.parametrize(
    ("guard", "reason", "corrections"),
    [(False, "ReentrantCheckpointing", []), (True, None, ["CheckpointingCorrected"])],
)
def test_two_forward_passes_train_only_when_guarded(tiny_model, tmp_path, guard, reason, corrections):
    status = run_example("two-forward-passes", tiny_model, tmp_path, warm=not guard, script={"guard": guard})
    assert (status.get("reason"), status["corrections"]) == (reason, corrections)
