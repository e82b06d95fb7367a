"""Other models, quantisations and settings than the defaults."""

import json
import shutil
import xml.dom.minidom

import peft
import pytest
import torch
import transformers

from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.masks import Encoder
from qlorajob_trainer.data.order import Order
from qlorajob_trainer.export import merge
from qlorajob_trainer.models import base_model, loading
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
    job["spec"]["output"]["merge"] = True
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
def test_a_model_that_is_stored_quantised_is_sharded_like_any_other(training, tiny_model, one_process, tmp_path):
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
        tmp_path / "out", model={"uri": f"file://{tmp_path}/nf4"}, distributed={"pods": 2, "strategy": "zero3"}
    )
    assert learns(job, tmp_path)["losses"] == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-3)


@pytest.mark.long
def test_an_encoder_decoder_gives_the_same_losses_on_two_ranks(training, tiny_t5, tmp_path):
    t5 = {"uri": f"file://{tiny_t5}"}
    alone = learns(training(tmp_path / "out", model=t5), tmp_path)
    shutil.rmtree(tmp_path / "out")
    job = training(tmp_path / "out", model=t5, distributed={"pods": 2}, training={"microBatchSize": 8})
    assert learns(job, tmp_path)["losses"] == pytest.approx(alone["losses"], abs=1e-3)


SMALL = {"vocab_size": 512, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32}


@pytest.mark.parametrize(
    ("config", "lora"),
    [
        (transformers.GPT2Config(**SMALL), {"target_modules": "all-linear", "use_dora": True}),
        (transformers.LlamaConfig(**SMALL, tie_word_embeddings=True), {"modules_to_save": ["lm_head"]}),
        (transformers.LlamaConfig(**SMALL, tie_word_embeddings=True), {"target_modules": ["embed_tokens", "o_proj"]}),
        (transformers.T5Config(**SMALL, d_ff=32, decoder_start_token_id=0), {"target_modules": "all-linear"}),
    ],
    ids=["transposed weights", "tied head", "tied embedding", "encoder-decoder"],
)
def test_a_merge_in_many_shards_matches_base_plus_adapter(plan_for, tmp_path, config, lora):
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    (original := kind.from_config(config, dtype=torch.bfloat16)).save_pretrained(
        tmp_path / "base", max_shard_size="50KB"
    )
    models.tiny_tokenizer().save_pretrained(tmp_path / "base")
    adapted = peft.get_peft_model(original.float(), peft.LoraConfig(**lora))
    for weight in adapted.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * weight.requires_grad
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    (tmp_path / "adapter/loss.svg").touch()
    (merged := tmp_path / "merged").mkdir()
    plan = plan_for(model={"uri": f"file://{tmp_path}/base"})
    base = base_model.inspect(plan, None)
    merge.write(base, loading.skeleton(plan, base), tmp_path / "adapter", merged, in_fp32=True, shard_bytes=20_000)
    assert len(list(merged.glob("*.safetensors"))) > 2
    assert models.adapter_changes_logits(tmp_path / "base", tmp_path / "adapter")
    assert models.logits_of(merged).allclose(models.logits_of(tmp_path / "base", tmp_path / "adapter"), atol=1e-4)
