"""A base model that has never seen its template's markers must still learn to stop."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from qlorajob.api.spec import Lora
from qlorajob_trainer.models import token_rows
from tests.support import in_process, jobs, models

QUESTIONS = [f"Where is order {number}?" for number in range(24)]
ANSWER = "It has left"
START, END = 0, 1


def write_base_model(folder, tied=False):
    """Sixteen tokens, with both markers among them, share one row of the embedding and one of the head."""
    models.write_tiny_model(folder, tie_word_embeddings=tied, eos_token_id=20, initializer_range=0.2)
    weights = load_file(folder / "model.safetensors")
    for name in weights.keys() & {"model.embed_tokens.weight", "lm_head.weight"}:
        weights[name][:16] = weights[name][15].clone()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture
def teaching(training, tmp_path):
    rows = (json.dumps({"prompt": question, "completion": ANSWER}) for question in QUESTIONS)
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))

    def make(model, /, **spec):
        job = training(
            tmp_path / "out",
            model={"uri": f"file://{model}"},
            dataset={"uri": f"file://{tmp_path}/rows.jsonl"},
            training={"epochs": None, "maxSteps": 40, "batchSize": 4, "checkpointEverySteps": 30},
        )
        return jobs.merged(job, {"spec": jobs.merged({"output": {"merge": True}}, spec)})

    return make


def answer_of(folder, base=None):
    return models.answer_of(folder, QUESTIONS[0], base)


@pytest.mark.parametrize("tied", [pytest.param(False, marks=pytest.mark.long), True], ids=["untied", "tied"])
def test_untrained_markers_are_trained_and_the_model_stops(teaching, tmp_path, tied):
    model, output = write_base_model(tmp_path / "model", tied), tmp_path / "out"
    status = jobs.run(teaching(model), tmp_path)
    assert (status["phase"], status.library_warnings) == ("Succeeded", [])
    assert "never trained on <end>, <start>" in status["result"]["warnings"][0]
    assert answer_of(output / "merged") == answer_of(output / "adapter", model) == f"{ANSWER}<end>"
    assert json.loads((output / "merged/generation_config.json").read_text())["eos_token_id"] == [END, 20]

    losses = jobs.report_in(output)["losses"]
    for strategy in ("zero3", "fsdp"):
        jobs.rewind(output, 30)
        sharded = {"strategy": strategy, "processesPerPod": 2}
        assert jobs.run(teaching(model, distributed=sharded), tmp_path)["attempts"][0]["fromStep"] == 30
        assert jobs.report_in(output)["losses"] == pytest.approx(losses, abs=1e-3)


def test_a_marker_that_is_no_token_gives_way_to_the_models_own_end(teaching, tiny_model, tmp_path):
    template = models.CHAT_TEMPLATE.replace("<end>", "<|im_end|>")
    assert jobs.run(teaching(tiny_model, model={"chatTemplate": template}), tmp_path)["phase"] == "Succeeded"
    assert answer_of(tmp_path / "out/merged") == f"{ANSWER}<end>"


def alike(*tokens):
    return lambda table: table.index_copy_(0, torch.tensor(tokens), table[[9] * len(tokens)] * 1.01)


def dead(table):
    table[START] = 1e-21


@pytest.mark.parametrize(
    ("in_embedding", "in_head", "lora", "expected"),
    [
        (None, None, {}, {}),
        (alike(START), alike(START), {}, {}),
        (alike(START), alike(END), {}, {"model.embed_tokens": [START], "lm_head": [END]}),
        (dead, None, {}, {"model.embed_tokens": [START]}),
        (None, alike(END), {"modulesToSave": ["lm_head"]}, {}),
    ],
    ids=["all trained", "only read", "to be written", "zeros", "the head is trained whole"],
)
def test_rows_are_trained_only_where_lora_alone_cannot_do(tiny_model, in_embedding, in_head, lora, expected):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    for change, layer in ((in_embedding, model.get_input_embeddings()), (in_head, model.get_output_embeddings())):
        change and change(layer.weight.data)
    assert token_rows.untrained(model, Lora.model_validate(lora), [START, END], [END]) == expected


@pytest.mark.parametrize("kind", [transformers.LlamaConfig, transformers.Gemma3TextConfig])
def test_the_lean_forward_pass_gives_pefts_loss_and_gradient(kind):
    model = transformers.AutoModelForCausalLM.from_config(kind(**in_process.GATED, tie_word_embeddings=True))
    adapted = peft.get_peft_model(model, peft.LoraConfig(trainable_token_indices={"model.embed_tokens": [1, 4]}))
    examples = [in_process.example(1, 40)]
    loss, gradient = in_process.plain_result(adapted, examples)
    token_rows.spare_memory(adapted)
    found, found_gradient = in_process.plain_result(adapted, examples)
    assert (found, torch.dist(found_gradient, gradient) / gradient.norm() < 1e-4) == (pytest.approx(loss), True)
