"""`qlorajob run` on this host's GPUs."""

import pytest
import torch

from tests.gpu import expected
from tests.support import families, jobs, models, pictures

FP32 = {"precision": "fp32"}


def losses_of(job, folder):
    """Also checks that the job took each fast path that this GPU has."""
    status = jobs.run(job, folder)
    assert (status["phase"], status["attempt"]) == ("Succeeded", 1), status
    report = jobs.report_in(folder / job["spec"]["output"]["uri"].rpartition("/")[2])
    assert report["device"] == ("cuda" if torch.cuda.is_available() else "cpu")
    assert report["evalLossAfter"] < report["evalLossBefore"]
    wanted = expected.fast_paths(report["precision"], report["bits"])
    assert wanted <= set(report["optimisations"]), report["optimisationsDropped"]
    return report["losses"][:1] if report["precision"] == "fp16" else report["losses"]  # it may skip steps at first


def assert_close(losses, in_fp32, tolerance):
    assert losses == pytest.approx(in_fp32[: len(losses)], abs=tolerance)


@pytest.fixture(scope="module")
def in_fp32(training, gpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fp32")
    return losses_of(training(folder / "out", distributed={"gpusPerPod": min(gpus, 1)}, training=FP32), folder)


@pytest.mark.parametrize(
    ("precision", "launcher", "settings"),
    [
        ("bf16", "torchrun", {}),
        ("fp16", "accelerate", {"gradientCheckpointing": "always", "microBatchSize": 8}),
        ("auto", "torchrun", {"optimizer": "adamw8bit"}),
    ],
)
def test_one_gpu_learns_what_it_does_in_fp32(
    training, ranks, in_fp32, tiny_model, tmp_path, precision, launcher, settings
):
    if precision not in ("auto", *expected.precisions()):
        pytest.skip(f"this host does not train in {precision}")
    job = training(
        tmp_path / "out", distributed=ranks(1, launcher=launcher), training=settings | {"precision": precision}
    )
    assert_close(losses_of(job, tmp_path), in_fp32, 0.1)
    assert models.adapter_changes_logits(tiny_model, tmp_path / "out/adapter")


def test_eight_bits_learn(training, ranks, in_fp32, tmp_path):
    job = training(tmp_path / "out", distributed=ranks(1), quantization={"bits": 8})
    assert_close(losses_of(job, tmp_path), in_fp32, 0.3)


@pytest.mark.parametrize(("count", "split"), [(2, {}), (1, {"pods": 2, "launcher": "accelerate"})])
def test_two_gpus_give_one_gpus_losses(training, ranks, in_fp32, tmp_path, count, split):
    job = training(tmp_path / "out", distributed=ranks(count, **split), training=FP32)
    assert_close(losses_of(job, tmp_path), in_fp32, 1e-3)


@pytest.mark.parametrize(
    ("strategy", "offload"), [("zero2", "optimizer"), ("zero3", "all"), ("fsdp", "none"), ("fsdp", "all")]
)
def test_each_strategy_learns_what_ddp_does(training, ranks, gpus, in_fp32, tmp_path, strategy, offload):
    distributed = ranks(1 if gpus == 1 else 2, strategy=strategy, offload=offload)
    assert_close(losses_of(training(tmp_path / "out", distributed=distributed), tmp_path), in_fp32, 0.1)


@pytest.mark.parametrize("strategy", ["ddp", "zero3", "fsdp"])
def test_no_library_warns(training, ranks, gpus, tmp_path, strategy):
    distributed = ranks(2 if gpus > 1 else 1, strategy=strategy)
    status = jobs.run(training(tmp_path / "out", distributed=distributed), tmp_path)
    assert (status["phase"], status.library_warnings) == ("Succeeded", [])


@pytest.mark.parametrize(
    ("into", "bits", "strategy"), [("original", 4, "zero3"), ("dequantized", 4, "ddp"), ("dequantized", 8, "ddp")]
)
def test_a_merge_passes_its_checks_in_this_hosts_precision(training, ranks, tmp_path, into, bits, strategy):
    job = training(tmp_path / "out", distributed=ranks(1, strategy=strategy), quantization={"bits": bits})
    job["spec"]["output"] |= {"merge": True, "mergeInto": into}
    job["spec"]["training"]["precision"] = expected.precisions()[0]
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    found = jobs.report_in(tmp_path / "out")["exportChecks"]
    assert (found["mergedInto"], found["mergedLoss"]) == (into, pytest.approx(found["trainedLoss"], rel=0.05))


@pytest.mark.parametrize(("family", "strategy"), [("Qwen3-MoE", "fsdp"), ("gpt-oss", "ddp"), ("Qwen3.5-MoE", "ddp")])
def test_experts_learn_in_each_precision_what_they_do_in_fp32_and_merge(training, ranks, tmp_path, family, strategy):
    model, losses = {"uri": f"file://{families.write(family, tmp_path / 'model')}"}, {}
    for precision in ("fp32", *expected.precisions()):
        job = training(
            tmp_path / precision,
            model=model,
            distributed=ranks(1, strategy=strategy),
            training={"precision": precision},
        )
        job["spec"]["output"]["merge"] = True
        assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
        report = jobs.report_in(tmp_path / precision)
        assert report["evalLossAfter"] < report["evalLossBefore"]
        losses[precision] = report["losses"][:1] if precision == "fp16" else report["losses"]
        assert_close(losses[precision], losses["fp32"], 0.15)


@pytest.mark.parametrize("family", ["Gemma 3", "Qwen2.5-VL"])
def test_a_model_learns_from_images(training, ranks, tmp_path, family):
    """A model that saw no picture could only guess one of four colours, at a loss of about 0.6 for each token."""
    precision = "bf16" if "bf16" in expected.precisions() else "auto"
    job = training(
        tmp_path / "out",
        model={"uri": f"file://{pictures.write_model(family, tmp_path / 'model')}"},
        dataset={"uri": f"file://{pictures.write_rows(tmp_path / 'rows')}"},
        lora={"modulesToSave": ["lm_head"]},
        training={"epochs": None, "maxSteps": 60, "batchSize": 8, "learningRate": 0.005, "precision": precision},
        distributed=ranks(1),
    )
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    assert jobs.report_in(tmp_path / "out")["evalLossAfter"] < 0.1
