"""The promises about an output that a release wrote. Its folder has job.yaml and the volumes `in` and `out`."""

import shutil

import pytest
import yaml

from tests.support import jobs, models


def run_on_a_copy(original, folder, step=None, **spec):
    """With a `step`, the copy looks as if the job had died after that checkpoint. Returns the status and the output."""
    output = shutil.copytree(original, folder / "copy") / "out/output"
    if step:
        jobs.rewind(output, step)
    job = jobs.merged(yaml.safe_load((original / "job.yaml").read_text()), {"spec": spec})
    volumes = ("--volume", f"in={folder}/copy/in", "--volume", f"out={output.parent}")
    return jobs.run(job, folder, *volumes, warm=True), output


def assert_resumes_to_the_same_losses(original, folder, step, **spec):
    status, output = run_on_a_copy(original, folder, step, **spec)
    assert (status["phase"], status["attempts"][0]["fromStep"]) == ("Succeeded", step)
    report, released = jobs.report_in(output), jobs.report_in(original / "out/output")
    for key in ("losses", "evalLossBefore", "evalLossAfter"):
        assert report[key] == pytest.approx(released[key], abs=1e-4)
    assert released.keys() <= report.keys()
    ours, theirs = (
        models.logits_of(original / "in/model", each / "adapter") for each in (output, original / "out/output")
    )
    assert ours.allclose(theirs, atol=1e-3)


def assert_merges_without_training(original, folder):
    status, output = run_on_a_copy(original, folder, output={"merge": True})
    report, released = jobs.report_in(output), jobs.report_in(original / "out/output")
    assert (status["phase"], "fromStep" in status["attempts"][0]) == ("Succeeded", False)
    assert report["losses"] == released["losses"]
    found = report["exportChecks"]
    assert found["adapterLoss"] == pytest.approx(released["evalLossAfter"], abs=1e-4)
    assert found["mergedLoss"] <= 1.005 * found["adapterLoss"]


def assert_succeeds_at_once(original, folder):
    status, output = run_on_a_copy(original, folder)
    released = jobs.report_in(original / "out/output")
    assert (status["phase"], "fromStep" in status["attempts"][0]) == ("Succeeded", False)
    assert status["result"].items() <= released.items()
    assert (status["result"]["evalLossAfter"], status["progress"]["step"]) == (
        released["evalLossAfter"],
        len(released["losses"]),
    )
    for name in ("report.json", "training.json", "adapter/adapter_model.safetensors"):
        assert (output / name).read_bytes() == (original / "out/output" / name).read_bytes()
