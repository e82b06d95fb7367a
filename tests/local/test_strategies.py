"""DeepSpeed's ZeRO, in real processes."""

import json

import pytest

from qlorajob.sizing import memory
from tests.support import jobs, models


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("strategy", "offload", "launcher"),
    [
        ("zero1", "none", "torchrun"),
        ("zero2", "optimizer", "accelerate"),
        ("zero3", "none", "torchrun"),
        long("zero1", "optimizer", "accelerate"),
        long("zero2", "none", "torchrun"),
        long("zero3", "all", "accelerate"),
    ],
)
def test_each_gives_one_processs_losses(training, one_process, tiny_model, tmp_path, strategy, offload, launcher):
    distributed = {"pods": 2, "strategy": strategy, "offload": offload, "launcher": launcher}
    settings = {"microBatchSize": 8, "gradientCheckpointing": "always" if strategy == "zero3" else "never"}
    status = jobs.run(training(tmp_path / "out", distributed=distributed, training=settings), tmp_path)
    assert (status["phase"], status["attempt"], status.library_warnings) == ("Succeeded", 1, [])
    report, expected = jobs.report_in(tmp_path / "out"), jobs.report_in(one_process)
    assert (report["strategy"], report["worldSize"]) == (strategy, 2)
    assert report["losses"] == pytest.approx(expected["losses"], abs=1e-3)
    assert report["evalLossAfter"] == pytest.approx(expected["evalLossAfter"], abs=1e-3)
    (whole,) = expected["quantizedBytesByRank"]
    assert report["quantizedBytesByRank"] == [whole // 2 if strategy == "zero3" else whole] * 2
    reloaded = models.logits_of(tiny_model, tmp_path / "out/adapter")
    assert reloaded.allclose(models.logits_of(tiny_model, one_process / "adapter"), atol=1e-2)


@pytest.mark.parametrize(
    ("checkpointing", "targets"), [("never", ["q_proj", "down_proj"]), long("always", ["all-linear"])]
)
def test_under_zero3_a_rank_holds_a_few_blocks_beside_its_shard(
    training, tmp_path, monkeypatch, checkpointing, targets
):
    layers = 12
    model = models.write_tiny_model(tmp_path / "deep", num_hidden_layers=layers, hidden_size=256, intermediate_size=512)
    (tmp_path / "sitecustomize.py").write_text("import os\nif 'RANK' in os.environ: import tests.support.gathered")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{jobs.ROOT}")
    job = training(
        tmp_path / "out",
        model={"uri": f"file://{model}"},
        dataset={"evalFraction": 0.0},
        lora={"targetModules": targets},
        training={"epochs": None, "maxSteps": 3, "batchSize": 2, "gradientCheckpointing": checkpointing},
        distributed={"processesPerPod": 2, "strategy": "zero3"},
    )
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    block = sum(jobs.report_in(tmp_path / "out")["quantizedBytesByRank"]) / layers
    peaks = [json.loads((tmp_path / f"gathered-{rank}").read_text()) / block for rank in range(2)]
    print(f"At most {max(peaks):.1f} of {layers} blocks were gathered at once.")
    assert 0.2 < min(peaks) <= max(peaks) <= memory.GATHERED_BLOCKS + 1


@pytest.mark.parametrize(
    ("strategy", "lora", "settings", "tolerance"),
    [
        ("zero3", {"modulesToSave": ["lm_head", "norm"]}, {"weightDecay": 0.1, "maxGradNorm": 0.0}, 1e-3),
        long("zero1", {}, {"maxGradNorm": 0.0}, 1e-3),
        long("zero2", {}, {"maxGradNorm": 0.01, "precision": "bf16"}, 3e-2),
        long("zero3", {}, {"maxGradNorm": 0.01, "precision": "bf16"}, 3e-2),
    ],
)
def test_other_settings_and_idle_passes_give_ddps_losses(
    training, tiny_model, tmp_path, strategy, lora, settings, tolerance
):
    """Three examples in passes of one leave a rank idle in each step."""
    settings = settings | {"epochs": None, "maxSteps": 4, "batchSize": 3, "microBatchSize": 1}
    for name, distributed in (("ddp", {}), ("zero", {"processesPerPod": 2, "strategy": strategy})):
        job = training(
            tmp_path / name,
            lora=lora,
            failurePolicy={"stallTimeoutSeconds": 60},
            training=settings,
            distributed=distributed,
        )
        job["spec"]["output"] |= {"merge": True, "mergeInto": "original"}
        assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    report, expected = jobs.report_in(tmp_path / "zero"), jobs.report_in(tmp_path / "ddp")
    for key in ("losses", "evalLossAfter"):
        assert report[key] == pytest.approx(expected[key], abs=tolerance)
    merged, adapted = (
        models.logits_of(tmp_path / "zero/merged"),
        models.logits_of(tiny_model, tmp_path / "zero/adapter"),
    )
    assert merged.allclose(adapted, atol=tolerance)
