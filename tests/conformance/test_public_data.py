"""Each public file with a real model, and the reports' accelerate configs."""

import json

import pytest
import torch
import transformers
import yaml

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_trainer.data import preparation
from qlorajob_trainer.data.encoder import Encoder
from tests.support import jobs, models

CHAT_MODEL, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
TOOL_TEMPLATE = jobs.example("tool-calls")["spec"]["model"]["chatTemplate"]
GSM8K = {"columns": {"prompt": "question", "completion": "answer"}}


def turns_to_learn(row):
    """Straight from the file, in the template's words."""
    if "conversations" not in row:
        return [row.get("answer") or row["output"]]
    written = {
        "gpt": str,
        "function_call": lambda call: f"<tool_call>{json.dumps(json.loads(call), ensure_ascii=False)}</tool_call>",
    }
    return [written[turn["from"]](turn["value"]) for turn in row["conversations"] if turn["from"] in written]


@pytest.mark.parametrize(
    ("name", "settings", "template"),
    [("instructions.json", {}, None), ("gsm8k.jsonl", GSM8K, None), ("toolcalls.json", {}, TOOL_TEMPLATE)],
    ids=["alpaca", "prompt and completion", "tool calls"],
)
def test_every_rows_tokens_are_the_templates_and_only_its_answers_are_supervised(shared, name, settings, template):
    path, tokenizer = shared / "data" / name, transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    tokenizer.chat_template = template or tokenizer.chat_template
    text = path.read_text()
    rows = json.loads(text) if name.endswith(".json") else [json.loads(line) for line in text.strip().split("\n")]
    dataset = Dataset.model_validate({"uri": "file:///x", **settings})
    contents, encoder = (
        preparation.contents(Place(scheme="file", path=str(path)), dataset, []),
        Encoder(tokenizer, 8192),
    )
    for row, content in zip(rows, contents, strict=True):
        (example,) = encoder.encode(content).examples
        rendered = tokenizer.apply_chat_template(content.messages, tools=content.tools or None)
        assert example.tokens.tolist() == rendered["input_ids"]
        # A token may join the header's last newline with an answer's own leading space.
        learnt = tokenizer.decode(example.tokens[example.supervised]).split("<|im_end|>")
        assert [turn.strip() for turn in learnt] == [*(turn.strip() for turn in turns_to_learn(row)), ""]


def test_the_models_own_template_is_refused_for_tool_calls(shared):
    job = jobs.manifest(model={"uri": CHAT_MODEL}, dataset={"uri": f"file://{shared}/data/toolcalls.json"})
    done = jobs.cli("data", "-", input=json.dumps(job))
    assert (done.returncode, "toolcalls.json line 2: the chat template cannot be used: it drops" in done.stderr) == (
        1,
        True,
    )


@pytest.mark.parametrize(
    ("model", "name", "settings"),
    [({"uri": T5}, "gsm8k.jsonl", GSM8K), ({"uri": CHAT_MODEL, "chatTemplate": TOOL_TEMPLATE}, "toolcalls.json", {})],
    ids=["flan-t5", "tool calls"],
)
def test_it_trains_and_the_merged_model_matches_base_plus_adapter(shared, tmp_path, model, name, settings):
    job = jobs.manifest(
        model=model,
        dataset={"uri": f"file://{shared}/data/{name}", "evalFraction": 0.03, **settings},
        output={"uri": f"file://{tmp_path}", "merge": True, "mergeInto": "original"},
        training={"maxSteps": 3, "batchSize": 2, "maxLength": 400, "learningRate": 0.001},
        distributed={"gpusPerPod": 0},
    )
    result = jobs.run(job, tmp_path)["result"]
    assert result["evalLossAfter"] < result["evalLossBefore"]
    base, merged = models.logits_of(model["uri"]), models.logits_of(tmp_path / "merged")
    expected = models.logits_of(model["uri"], tmp_path / "adapter")
    error, change = (torch.dist(logits, expected) / expected.norm() for logits in (merged, base))
    print(f"relative error of the merge: {error:.2g}; the adapter's effect: {change:.2g}")
    assert error < 1e-4 < change


@pytest.mark.parametrize(
    ("report", "expected", "note"),
    [
        ("000", {"gpusPerPod": 3, "strategy": "zero3", "offload": "all"}, "fp16"),
        ("002", {"gpusPerPod": 2, "strategy": "zero3", "offload": "all"}, "dynamo_backend = TENSORRT"),
        ("003", {"gpusPerPod": 16, "strategy": "zero2", "offload": "optimizer"}, "only ZeRO-3"),
        ("004", {"gpusPerPod": 8, "strategy": "ddp"}, "batchSize"),
    ],
)
def test_a_reports_config_is_imported(shared, report, expected, note):
    done = jobs.cli("import", *shared.glob(f"reports/{report}_*"), check=True)
    assert yaml.safe_load(done.stdout)["spec"]["distributed"] == expected | {"pods": 1, "launcher": "accelerate"}
    assert note in done.stderr
