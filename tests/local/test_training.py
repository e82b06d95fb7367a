"""`qlorajob run` with real processes and real bitsandbytes."""

import shutil
import signal

import pytest
import transformers

from tests.support import in_process, jobs, models


def test_the_adapter_loads_with_plain_peft_and_has_learnt(one_process, tiny_model):
    report = jobs.report_in(one_process)
    assert (len(report["losses"]), report["rowsRead"], report["rowsHeldOut"], report["worldSize"]) == (6, 160, 16, 1)
    assert report["evalLossAfter"] < report["evalLossBefore"] - 0.1
    assert models.adapter_changes_logits(tiny_model, one_process / "adapter")
    assert (one_process / "adapter/chat_template.jinja").read_text() == models.CHAT_TEMPLATE
    assert models.adapter_changes_logits(tiny_model, one_process / "checkpoints/step-6")


@pytest.mark.parametrize(
    ("distributed", "settings"),
    [
        pytest.param(
            {"pods": 2}, {"microBatchSize": 8, "gradientCheckpointing": "always"}, id="two pods, empty passes"
        ),
        pytest.param(
            {"processesPerPod": 3, "launcher": "accelerate"}, {}, id="accelerate, three ranks", marks=pytest.mark.long
        ),
        pytest.param({"launcher": "accelerate"}, {"microBatchSize": 50}, id="accelerate, one rank"),
    ],
)
def test_the_split_does_not_change_the_losses(training, one_process, tmp_path, distributed, settings):
    status = jobs.run(training(tmp_path / "out", distributed=distributed, training=settings), tmp_path)
    assert status.library_warnings == []
    report, expected = jobs.report_in(tmp_path / "out"), jobs.report_in(one_process)
    assert report["worldSize"] == distributed.get("pods", 1) * distributed.get("processesPerPod", 1)
    assert report["losses"] == pytest.approx(expected["losses"], abs=1e-3)
    assert report["evalLossAfter"] == pytest.approx(expected["evalLossAfter"], abs=1e-3)


def test_a_dropped_fast_path_is_in_the_report_and_the_status(training, tmp_path):
    config = transformers.Gemma2Config(**in_process.GATED)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "gemma")
    models.tiny_tokenizer().save_pretrained(tmp_path / "gemma")
    settings = {"epochs": None, "maxSteps": 2, "batchSize": 8, "compile": True}
    zero3 = {"strategy": "zero3", "processesPerPod": 2}
    job = training(tmp_path / "out", model={"uri": f"file://{tmp_path}/gemma"}, training=settings, distributed=zero3)
    status, report = jobs.run(job, tmp_path), jobs.report_in(tmp_path / "out")
    assert report["optimisations"] == ["fused 4-bit layers", "a chunked loss"]
    assert status["optimisationsDropped"] == report["optimisationsDropped"]
    assert [each["name"] for each in report["optimisationsDropped"]] == ["packing", "torch.compile"]
    assert report["evalLossAfter"] < report["evalLossBefore"]
    assert status["attempts"][0]["uncheckpointedLayers"] == 2


@pytest.mark.long
def test_compiled_layers_give_the_same_losses(training, one_process, tmp_path):
    settings = {"compile": True, "gradientCheckpointing": "always"}
    status = jobs.run(training(tmp_path / "out", training=settings, distributed={"processesPerPod": 2}), tmp_path)
    report = jobs.report_in(tmp_path / "out")
    assert (report["optimisations"][-1], status.library_warnings) == ("torch.compile", [])
    assert report["losses"] == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-3)


def test_a_ddp_job_starts_cold_without_deepspeed_or_a_warning(training, tmp_path, monkeypatch):
    (tmp_path / "deepspeed.py").write_text("raise RuntimeError('CUDA_HOME does not exist')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    status = jobs.run(training(tmp_path / "out"), tmp_path, warm=False)
    assert (status["phase"], status.library_warnings) == ("Succeeded", [])


def test_a_signal_saves_a_checkpoint_and_another_split_resumes_it_exactly(training, tmp_path):
    long = {"epochs": None, "maxSteps": 150, "batchSize": 8, "learningRate": 0.002, "checkpointEverySteps": 1000}
    jobs.run(training(tmp_path / "undisturbed", training=long), tmp_path)
    process = jobs.start(
        training(tmp_path / "out", training=long | {"microBatchSize": 1}, distributed={"pods": 2}), tmp_path
    )
    next(line for line in process.stderr if line.startswith("step "))
    process.send_signal(signal.SIGTERM)
    stopped = jobs.finish(process)
    step = stopped["progress"]["step"]
    assert (stopped["failure"]["reason"], stopped["attempts"][0]["checkpointStep"]) == ("Terminated", step)
    assert 0 < step < 150
    assert not (tmp_path / "out/adapter").exists()

    resumed = jobs.run(training(tmp_path / "out", training=long), tmp_path)
    assert resumed["attempts"][0]["fromStep"] == step
    expected = jobs.report_in(tmp_path / "undisturbed")["losses"]
    assert jobs.report_in(tmp_path / "out")["losses"] == pytest.approx(expected, abs=1e-3)


def test_a_finished_output_is_left_alone_by_its_own_job_and_by_others(training, one_process, tmp_path):
    output = shutil.copytree(one_process, tmp_path / "out")
    written = (output / "report.json").stat().st_mtime_ns
    assert jobs.run(training(output), tmp_path)["result"]["evalLossAfter"] == jobs.report_in(output)["evalLossAfter"]
    failure = jobs.run(training(output, lora={"rank": 8}), tmp_path)["failure"]
    assert (failure["reason"], "different lora" in failure["message"]) == ("OutputConflict", True)
    assert (output / "report.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({"model": {"uri": "file:///no/such/model"}}, "ModelNotFound", "/no/such/model does not exist"),
        ({"dataset": {"columns": {"prompt": "question"}}}, "DatasetInvalid", "tickets.jsonl line 1"),
        ({"distributed": {"gpusPerPod": 16}}, "GpuUnavailable", "was given 16 GPU"),
        ({"training": {"batchSize": 0}}, "InvalidSpec", "spec.training.batchSize"),
    ],
)
def test_a_job_that_cannot_train_says_why(training, tmp_path, spec, reason, words):
    failure = jobs.run(training(tmp_path / "out", **spec), tmp_path)["failure"]
    assert (failure["reason"], words in failure["message"]) == (reason, True)


@pytest.mark.parametrize("held_out", [0, pytest.param(0.1, marks=pytest.mark.long)])
def test_a_nan_is_never_saved(training, tiny_model, tmp_path, held_out):
    from safetensors.torch import load_file, save_file

    broken = shutil.copytree(tiny_model, tmp_path / "model")
    weights = load_file(tiny_model / "model.safetensors")
    weights["model.norm.weight"][0] = float("nan")
    save_file(weights, broken / "model.safetensors", {"format": "pt"})
    status = jobs.run(
        training(tmp_path / "out", model={"uri": f"file://{broken}"}, dataset={"evalFraction": held_out}), tmp_path
    )
    assert status["failure"]["reason"] == "LossDiverged"
    assert not list((tmp_path / "out").rglob("*.safetensors"))
