"""DeepSpeed's ZeRO, in real processes."""

import pytest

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
    assert (status["phase"], status["attempt"]) == ("Succeeded", 1)
    report, expected = jobs.report_in(tmp_path / "out"), jobs.report_in(one_process)
    assert (report["strategy"], report["worldSize"]) == (strategy, 2)
    assert report["losses"] == pytest.approx(expected["losses"], abs=1e-3)
    assert report["evalLossAfter"] == pytest.approx(expected["evalLossAfter"], abs=1e-3)
    (whole,) = expected["quantizedBytesByRank"]
    assert report["quantizedBytesByRank"] == [whole // 2 if strategy == "zero3" else whole] * 2
    reloaded = models.logits_of(tiny_model, tmp_path / "out/adapter")
    assert reloaded.allclose(models.logits_of(tiny_model, one_process / "adapter"), atol=1e-2)
