"""A real model on public data, on the cluster."""

import shutil

import peft
import pytest
import torch
import transformers

from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.encoder import Encoder
from tests.support import in_process, jobs, models

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def training(shared, cluster, tmp_path_factory):
    cache = tmp_path_factory.mktemp("hub")
    for loader in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM):
        loader.from_pretrained(MODEL, cache_dir=cache)
    model = {"uri": f"hf://{MODEL}", "cache": cluster.add_to_volume(cache)}
    dataset = {"uri": cluster.add_to_volume(shared / "data/instructions.json")}

    def make(name, **distributed):
        shutil.rmtree(cluster.volume / name, ignore_errors=True)
        return jobs.manifest(
            name,
            model=model,
            dataset=dataset,
            output={"uri": f"pvc://demo/{name}"},
            training={"maxSteps": 4, "batchSize": 6, "microBatchSize": 3, "maxLength": 160, "learningRate": 0.001},
            distributed={"gpusPerPod": 0, **distributed},
            pod={"env": [{"name": "HF_HUB_OFFLINE", "value": "1"}]},
        )

    return make


@pytest.fixture(scope="module")
def one_process(training, cluster, tmp_path_factory):
    jobs.run(training("smol-alone"), tmp_path_factory.mktemp("alone"), "--volume", f"demo={cluster.volume}")
    return jobs.report_in(cluster.volume / "smol-alone")


@pytest.fixture(scope="module")
def plain_losses(shared, tmp_path_factory):
    """From transformers and PEFT alone, on padded batches of the same examples."""
    plan = in_process.plan_of(dataset={"uri": f"file://{shared}/data/instructions.json"})
    folder, tokenizer = tmp_path_factory.mktemp("plain") / "data", transformers.AutoTokenizer.from_pretrained(MODEL)
    preparation.prepare(plan.source, plan.dataset, Encoder(tokenizer, 160), folder)
    data = examples.load(folder, plan.dataset.eval_fraction, 42).train
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    base = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, quantization_config=nf4, device_map={"": "cpu"}
    )
    transformers.set_seed(42)
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    return models.train_plainly(adapted, data, batch_size=6, steps=4, learning_rate=0.001)


def assert_same_losses(report, expected):
    print("largest difference:", max(abs(a - b) for a, b in zip(report["losses"], expected, strict=True)))
    assert report["losses"] == pytest.approx(expected, abs=1e-3)
    assert report["optimisations"] == ["fused 4-bit layers", "a chunked loss", "packing"]


def test_one_process_trains_it_like_a_plain_loop(one_process, plain_losses):
    assert_same_losses(one_process, plain_losses)


@pytest.mark.parametrize(("strategy", "launcher"), [("ddp", "accelerate"), ("zero3", "torchrun")])
def test_two_pods_train_it_like_a_plain_loop(cluster, training, plain_losses, strategy, launcher):
    name = f"smol-{strategy}"
    cluster.apply(training(name, pods=2, strategy=strategy, launcher=launcher))
    status = cluster.finished(name, seconds=600)
    cluster.kubectl("delete", "qlj", name)
    assert status["phase"] == "Succeeded", status
    report = jobs.report_in(cluster.volume / name)
    assert (report["worldSize"], report["strategy"], report["rowsRead"]) == (2, strategy, 175)
    assert_same_losses(report, plain_losses)
    assert report["evalLossAfter"] < report["evalLossBefore"]
    assert models.adapter_changes_logits(MODEL, cluster.volume / name / "adapter")
