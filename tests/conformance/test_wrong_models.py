"""The inputs on which a job could succeed with the wrong model, with real models."""

import json
import subprocess
import sys

import pytest
import torch
import transformers

from tests.support import jobs, models

INSTRUCT, BASE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"
TEMPLATE = jobs.example("tool-calls")["spec"]["model"]["chatTemplate"]
TEAMS = {"invoice": "billing", "parcel": "shipping", "password": "accounts", "printer": "hardware"}
TICKETS = [
    {"prompt": f"Ticket {100 + 7 * at}: my {thing} is wrong.", "completion": f"ROUTE={team}; REF={100 + 7 * at}; OK"}
    for at, (thing, team) in enumerate(list(TEAMS.items()) * 30)
]


def test_each_small_case_is_learnt_as_it_was_meant_or_is_told(shared):
    command = [sys.executable, shared / "cases/check.py", "--command", jobs.QLORAJOB]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def train(folder, model, steps, learning_rate):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, TICKETS)))
    job = jobs.manifest(
        model=model,
        dataset={"uri": f"file://{folder}/rows.jsonl"},
        output={"uri": f"file://{folder}/out", "merge": True},
        training={"maxSteps": steps, "batchSize": 4, "learningRate": learning_rate},
        distributed={"gpusPerPod": 0},
    )
    assert jobs.run(job, folder)["phase"] == "Succeeded"
    report = jobs.report_in(folder / "out")
    print(report["exportChecks"], report["warnings"])
    return report


def loss_on_tickets(model, tokenizer):
    losses = []
    for ticket in TICKETS[:12]:
        chat = [{"role": "user", "content": ticket["prompt"]}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        answer = tokenizer.encode(ticket["completion"] + tokenizer.eos_token)
        with torch.no_grad():
            losses.append(
                model(torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])).loss
            )
    return float(sum(losses) / len(losses))


def test_the_merged_model_is_as_good_as_the_trained_one(tmp_path):
    report = train(tmp_path, {"uri": INSTRUCT}, 12, 5e-4)
    found = report["exportChecks"]
    assert (found["mergedLoss"] <= 1.05 * found["trainedLoss"], report["warnings"]) == (True, [])

    load, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained,
        transformers.AutoTokenizer.from_pretrained(INSTRUCT),
    )
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    trained = load(tmp_path / "out/adapter", dtype=torch.float32, quantization_config=nf4, device_map="cpu")
    assert loss_on_tickets(load(tmp_path / "out/merged"), tokenizer) <= 1.05 * loss_on_tickets(trained, tokenizer)


@pytest.mark.parametrize(
    ("model", "stop", "warning"),
    [
        (BASE, "<|im_end|>", "never trained on <|im_end|>"),
        ("distilbert/distilgpt2", "<|endoftext|>", "no token of this"),
    ],
    ids=["an untrained end of turn", "a marker that is no token"],
)
def test_a_base_model_learns_to_stop_after_its_answer(tmp_path, model, stop, warning):
    report = train(tmp_path, {"uri": model, "chatTemplate": TEMPLATE}, 40, 1e-3)
    assert [warning in each for each in report["warnings"]] == [True]
    answer = models.answer_of(tmp_path / "out/merged", TICKETS[0]["prompt"])
    assert (answer.startswith("ROUTE="), answer.endswith(f"; OK{stop}")) == (True, True), answer
