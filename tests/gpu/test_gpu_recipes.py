"""A chain on this host's GPUs: SFT with added tokens, and then each preference objective from its adapter."""

import math

import pytest

from tests.gpu import expected
from tests.support import jobs, preferences

EVALUATION = {"everySteps": 4, "keepBest": True, "prompts": ["My parcel is late."]}
AT_THE_REFERENCE = {"dpo": math.log(2), "kto": 0.5}


def report_of(job, output):
    status = jobs.run(job, output.parent)
    assert (status["phase"], status["attempt"], status.library_warnings) == ("Succeeded", 1, []), status
    report = jobs.report_in(output)
    wanted = expected.fast_paths(report["precision"])
    assert wanted <= set(report["optimisations"]), report["optimisationsDropped"]
    return report


@pytest.fixture(scope="module")
def sft(training, gpus, tmp_path_factory):
    output = tmp_path_factory.mktemp("sft") / "out"
    model = {"addTokens": ["Queue:", "Priority:"]}
    report_of(training(output, model=model, distributed={"gpusPerPod": min(gpus, 1)}), output)
    return output


@pytest.mark.parametrize(("objective", "strategy"), [("dpo", "ddp"), ("kto", "zero3"), ("orpo", "fsdp")])
def test_each_objective_learns_in_16_bits_what_it_does_in_fp32(
    training, ranks, gpus, sft, tmp_path, objective, strategy
):
    def run(precision, distributed):
        spec = preferences.recipe(objective, tmp_path, True, evaluation=EVALUATION, training={"precision": precision})
        output, model = tmp_path / precision, {"adapter": f"file://{sft}"}
        return report_of(training(output, model=model, distributed=distributed, **spec), output)

    in_fp32 = run("fp32", ranks(1))
    for precision in expected.precisions():
        report = run(precision, ranks(1 if gpus == 1 else 2, strategy=strategy))
        # The reference's passes and the policy's must round alike, or the difference would pass for a reward.
        assert report["losses"][0] == pytest.approx(AT_THE_REFERENCE.get(objective, in_fp32["losses"][0]), abs=0.02)
        if precision == "bf16":  # fp16 may skip steps at first
            assert report["losses"] == pytest.approx(in_fp32["losses"], abs=0.03)
            assert report["evalLossAfter"] < report["evalLossBefore"]
        assert report["samples"][0]["before"].startswith("Queue:"), "the first job has taught it this token"
