"""The docs' Python examples that need no cluster. tests/e2e/test_client.py runs the others."""

import shutil
import subprocess
import sys

import pytest
import torch
import yaml

from tests.support import attempts, doc_examples, jobs

attempt = attempts.attempt

PRINTED = {
    "sdk-2": ["gpusPerPod: 4", "spec.lora.rank must be greater"],
    "sdk-3": ["it fits: True"],
    "sdk-4": ["The job is suspended", "[rank 0]", "100 steps"],
}
SMOL, QWEN = "HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3.5-9B"
LOADED = {"getting-started-1": {}, "adapters-1": {"addTokens": ["<order>"]}, "models-1": {}}


def test_every_example_is_run():
    assert {*doc_examples.ALL} == {*PRINTED, *LOADED, *doc_examples.WITH_A_CLUSTER}


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_of_the_sdk_runs(name, tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "data/model")
    places = ("pvc://training/model", f"file://{jobs.TICKETS}", "pvc://training/out")
    job = jobs.tiny_training("tiny", *places, training={"epochs": None, "maxSteps": 100})
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    done = subprocess.run([sys.executable, "-c", doc_examples.ALL[name]], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert [words for words in PRINTED[name] if words not in done.stdout] == [], done.stdout


@pytest.mark.parametrize("name", LOADED)
def test_an_example_loads_the_trained_adapter(name, attempt, tiny_model, tmp_path, monkeypatch):
    code = doc_examples.ALL[name]
    base = jobs.ROOT / "tests/support/released/multimodal/in/model" if QWEN in code else tiny_model
    attempt(model={"uri": f"file://{base}", **LOADED[name]}, output={"uri": f"file://{tmp_path}/support-bot"})
    monkeypatch.chdir(tmp_path)
    exec(code.replace(SMOL, str(base)).replace(QWEN, str(base)), found := {})
    updates = [weight for key, weight in found["model"].named_parameters() if "lora_B" in key]
    assert updates
    assert all(map(torch.any, updates))  # PEFT leaves what it has not loaded at zero
