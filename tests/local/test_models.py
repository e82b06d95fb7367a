"""Other models, quantisations and settings than the defaults."""

import json
import shutil
import xml.dom.minidom

import pytest
import torch
import transformers

from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.encoder import Encoder
from qlorajob_trainer.data.order import Order
from tests.support import in_process, jobs, models

SHORT = {"epochs": None, "maxSteps": 4, "batchSize": 8}


def learns(job, folder):
    status = jobs.run(job, folder)
    assert status["phase"] == "Succeeded", status["failure"]
    assert not [line for line in status.library_warnings if "Paged optimizers" not in line], "the user chose those"
    report = jobs.report_in(folder / "out")
    assert report["evalLossAfter"] < report["evalLossBefore"]
    return report


def test_the_usual_knobs_the_trackers_and_the_merge(training, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    settings = {"schedule": "cosine", "warmupRatio": 0.5, "weightDecay": 0.1, "maxGradNorm": 0.3}
    settings |= {"optimizer": "pagedAdamw8bit", "reportTo": ["tensorboard", "mlflow", "wandb"]}
    template = models.CHAT_TEMPLATE.replace("\n", ": ")
    job = training(
        tmp_path / "out",
        model={"chatTemplate": template},
        quantization={"type": "fp4", "doubleQuant": False},
        lora={"rsLora": True, "dora": True, "modulesToSave": ["lm_head"], "dropout": 0.05},
        training=SHORT | settings,
    )
    job["spec"]["output"] |= {"merge": True, "mergeInto": "original"}
    report, out = learns(job, tmp_path), tmp_path / "out"
    assert models.logits_of(out / "merged").allclose(models.logits_of(tiny_model, out / "adapter"), atol=1e-4)
    assert (out / "merged/chat_template.jinja").read_text() == template
    saved = json.loads((out / "adapter/adapter_config.json").read_text())
    assert (saved["use_dora"], saved["use_rslora"], saved["modules_to_save"]) == (True, True, ["lm_head"])
    assert f"{report['evalLossAfter']:.4f} after" in (out / "adapter/README.md").read_text()
    (line,) = xml.dom.minidom.parse(str(out / "adapter/loss.svg")).getElementsByTagName("polyline")
    assert len(line.getAttribute("points").split()) == 4

    (rates,) = (tmp_path / "mlruns").rglob("metrics/learning_rate")
    assert [float(line.split()[1]) for line in rates.read_text().splitlines()] == pytest.approx([0, 0.005, 0.01, 0.005])
    assert b"train/loss" in next((out / "tensorboard").glob("events.*")).read_bytes()
    assert b"train/loss" in next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()


def test_a_long_example_does_not_change_its_neighbours_rotary_frequencies(training, plan_for, tmp_path):
    plan = plan_for()
    preparation.prepare(plan.source, plan.dataset, Encoder(models.tiny_tokenizer(), 2048), tmp_path / "data")
    data = examples.load(tmp_path / "data", 0.1, 42).train
    first_step = [data[index] for index in Order(len(data), 8, 42).examples_of(0)]
    config = transformers.Phi3Config(
        **in_process.GATED,
        pad_token_id=0,
        eos_token_id=1,
        original_max_position_embeddings=max(len(each.tokens) for each in first_step) - 1,
        rope_parameters={"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [8.0] * 8, "factor": 8.0},
    )
    transformers.set_seed(0)
    transformers.Phi3ForCausalLM(config).save_pretrained(tmp_path / "phi")
    models.tiny_tokenizer().save_pretrained(tmp_path / "phi")
    each_alone, _ = in_process.plain_result(in_process.load(tmp_path / "phi"), first_step)

    job = training(tmp_path / "out", model={"uri": f"file://{tmp_path}/phi"}, training=SHORT)
    expected = float(each_alone) / sum(each.supervised_count for each in first_step)
    assert learns(job, tmp_path)["losses"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("distributed", [{}, pytest.param({"pods": 2, "strategy": "zero2"}, marks=pytest.mark.long)])
def test_eight_bits(training, one_process, tmp_path, distributed):
    report = learns(
        training(tmp_path / "out", quantization={"bits": 8}, training=SHORT, distributed=distributed), tmp_path
    )
    assert report["quantizedBytesByRank"][0] == 2 * jobs.report_in(one_process)["quantizedBytesByRank"][0]


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["zero3", "fsdp"])
def test_a_model_that_is_stored_quantised_is_sharded_like_any_other(
    training, tiny_model, one_process, tmp_path, strategy
):
    nf4 = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    )
    transformers.AutoModelForCausalLM.from_pretrained(tiny_model, quantization_config=nf4).save_pretrained(
        tmp_path / "nf4"
    )
    models.tiny_tokenizer().save_pretrained(tmp_path / "nf4")
    job = training(
        tmp_path / "out", model={"uri": f"file://{tmp_path}/nf4"}, distributed={"pods": 2, "strategy": strategy}
    )
    assert learns(job, tmp_path)["losses"] == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_an_encoder_decoder_gives_the_same_losses_on_two_ranks(training, tiny_t5, tmp_path, strategy):
    t5 = {"uri": f"file://{tiny_t5}"}
    alone = learns(training(tmp_path / "out", model=t5), tmp_path)
    shutil.rmtree(tmp_path / "out")
    job = training(
        tmp_path / "out", model=t5, distributed={"pods": 2, "strategy": strategy}, training={"microBatchSize": 8}
    )
    assert learns(job, tmp_path)["losses"] == pytest.approx(alone["losses"], abs=1e-3)
