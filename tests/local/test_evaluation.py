"""Evaluation while training: its schedule, the early stop, the best adapter and the sample answers."""

import json

import pytest
import torch
import transformers
from peft import PeftModel
from tensorboardX.proto.event_pb2 import Event

from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.evaluation import held_out, samples
from tests.support import attempts, jobs, models, preferences
from tests.support.preferences import recipe

attempt = attempts.attempt

MOST_ANSWER_TOKENS = samples.MOST_ANSWER_TOKENS
PROMPTS = ["Where is my order?", "Say <end> twice."]


@pytest.fixture(scope="module")
def sure_model(tmp_path_factory):
    """Its head has weights large enough for it to become sure of an answer."""
    return models.write_tiny_model(tmp_path_factory.mktemp("sure"), initializer_range=0.2)


@pytest.fixture
def overfitting(sure_model, tmp_path):
    """The held-out answers begin as the learnt ones do. That is learnt first, and then the wrong ending by heart."""

    def rows(name, ending):
        answers = [{"prompt": f"Ticket {number}?", "completion": f"Queue: {ending}"} for number in range(4)]
        return {"uri": preferences.write(tmp_path / name, answers)}

    def spec(**evaluation):
        return {
            "model": {"uri": f"file://{sure_model}"},
            "dataset": rows("a.jsonl", "billing. Priority: low.")
            | {"evalFraction": None, "eval": rows("b.jsonl", "xyz")},
            "training": {
                "epochs": None,
                "maxSteps": 60,
                "batchSize": 4,
                "learningRate": 0.003,
                "checkpointEverySteps": 3,
            },
            "evaluation": {"everySteps": 2, "patience": 3, **evaluation},
        }

    return spec


def plainly_loaded(model, folder=None):
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    base = transformers.AutoModelForCausalLM.from_pretrained(model, quantization_config=settings, dtype=torch.float32)
    return (
        PeftModel.from_pretrained(base, folder) if folder else base
    ).train()  # bitsandbytes' kernel for eval is bf16


@torch.no_grad()
def loss_of(model, examples):
    total = 0
    for each in examples:
        tokens = torch.from_numpy(each.tokens).long()[None]
        total += (
            model(tokens, labels=tokens.where(torch.from_numpy(each.supervised), -100)).loss * each.supervised_count
        )
    return float(total) / sum(each.supervised_count for each in examples)


def answer_of(model, tokenizer, prompt):
    asked = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    )
    tokens = model.generate(**asked, max_new_tokens=samples.MOST_ANSWER_TOKENS, eos_token_id=tokenizer.eos_token_id)
    return tokenizer.decode(tokens[0, asked["input_ids"].shape[1] :]).removesuffix(tokenizer.eos_token)


@pytest.fixture(autouse=True)
def short_answers(monkeypatch):
    monkeypatch.setattr(samples, "MOST_ANSWER_TOKENS", 12)


@pytest.mark.parametrize("keep_best", [None, False])
def test_a_run_that_overfits_stops_early_and_saves_the_best_step(attempt, overfitting, sure_model, tmp_path, keep_best):
    setup = attempt(**overfitting(keepBest=keep_best, prompts=PROMPTS))
    report = jobs.report_in(tmp_path / "out")
    steps, losses = len(report["losses"]), {each["step"]: each["loss"] for each in report["evaluations"]}
    best = min(losses, key=losses.get)
    assert (report["stoppedEarly"], report["bestStep"], [*losses]) == (True, best, [*range(2, best + 7, 2)])
    assert (steps, losses[steps] > losses[best] + 0.005) == (best + 6, True)
    kept, trained = steps if keep_best is False else best, plainly_loaded(sure_model, tmp_path / "out/adapter")
    assert (report["adapterStep"], report["evalLossAfter"]) == (kept, losses[kept])
    assert loss_of(trained, setup.data.held_out) == pytest.approx(losses[kept], abs=1e-4)
    before, after = (
        answer_of(each, setup.base.tokenizer, PROMPTS[0]) for each in (plainly_loaded(sure_model), trained)
    )
    assert report["samples"][0] == {"prompt": PROMPTS[0], "before": before, "after": after}
    assert ([each["prompt"] for each in report["samples"]], before != after) == (PROMPTS, True)


def test_stops_in_steps_and_in_evaluations_change_nothing(attempt, overfitting, tmp_path, monkeypatch):
    spec = overfitting(prompts=PROMPTS[:1])
    attempt(**spec, output={"uri": f"file://{tmp_path}/whole"})
    # Each step asks once, and so does each evaluation.
    requests, count = iter([False] * 2 + [True] + [False] * 2 + [True] + [False] * 4 + [True] + [False] * 99), 0
    monkeypatch.setattr(channel, "stop_requested", lambda: next(requests))
    while not (tmp_path / "out/report.json").exists():
        count += bool(attempt("train", **spec))
    found, expected = jobs.report_in(tmp_path / "out"), jobs.report_in(tmp_path / "whole")
    keys = ("losses", "evaluations", "bestStep", "samples", "evalLossBefore", "evalLossAfter", "sources")
    assert (count, [found[key] for key in keys]) == (4, [expected[key] for key in keys])
    weights = [(tmp_path / name / "adapter/adapter_model.safetensors").read_bytes() for name in ("out", "whole")]
    assert weights[0] == weights[1]
    # The best step's own checkpoint is long gone, and the last one stands in for it.
    (tmp_path / "out/adapter/adapter_model.safetensors").write_bytes(b"damaged")
    attempt(**spec)
    assert not (tmp_path / f"out/checkpoints/step-{found['bestStep']}").exists()
    assert (tmp_path / "out/adapter/adapter_model.safetensors").read_bytes() == weights[0]
    assert jobs.report_in(tmp_path / "out")["losses"] == expected["losses"]


def test_evaluating_does_not_change_the_training_and_a_crash_in_it_loses_no_step(attempt, tmp_path, monkeypatch):
    spec = recipe("sft", tmp_path, lora={"dropout": 0.2}, training={"maxSteps": 5})
    attempt("train", **spec, output={"uri": f"file://{tmp_path}/plain"})
    evaluate = held_out.evaluate
    with monkeypatch.context() as patch:
        patch.setattr(
            held_out, "evaluate", lambda *given, **named: 1 / 0 if given[3] == 4 else evaluate(*given, **named)
        )
        with pytest.raises(ZeroDivisionError):
            attempt(**spec, evaluation={"everySteps": 2})
    assert (tmp_path / "out/checkpoints/step-4/checkpoint.json").exists()
    attempt("train", **spec, evaluation={"everySteps": 2})
    report, plain = jobs.report_in(tmp_path / "out"), jobs.report_in(tmp_path / "plain")
    assert ([each["step"] for each in report["evaluations"]], report["stoppedEarly"]) == ([2, 4, 5], None)
    assert (report["losses"], report["evaluations"][-1:]) == (plain["losses"], plain["evaluations"])


def test_held_out_rows_that_are_trained_on_are_warned_of(attempt, tmp_path):
    rows = preferences.rows_for("dpo")
    train, other = (
        preferences.write(tmp_path / "a.jsonl", rows[:10]),
        preferences.write(tmp_path / "b.jsonl", rows[12:7:-1]),
    )
    setup = attempt(
        "claim", objective={"type": "dpo"}, dataset={"uri": train, "evalFraction": None, "eval": {"uri": other}}
    )
    (warning,) = setup.warnings
    assert warning.startswith(
        "2 of 5 held-out rows (first: spec.dataset.eval: b.jsonl line 4) also occur in the training"
    )
    assert (len(setup.data.train), len(setup.data.held_out)) == (10, 5)


def test_a_repeated_row_that_is_held_out_by_default_is_warned_of(attempt, tmp_path):
    twice = preferences.write(tmp_path / "twice.jsonl", preferences.rows_for("sft", slice(10)) * 2)
    (warning,) = attempt("claim", dataset={"uri": twice, "evalFraction": None}).warnings
    assert warning.startswith("1 of 1 held-out rows (first: twice.jsonl line ")


def test_other_settings_of_the_evaluation_are_another_training(attempt, tmp_path):
    attempt("train", evaluation={"everySteps": 1})
    with pytest.raises(Diagnosed, match="a different evaluation"):
        attempt(evaluation={"everySteps": 1, "keepBest": True})


def test_a_prompt_that_fills_the_model_is_refused(attempt):
    with pytest.raises(Diagnosed, match=r"spec.evaluation.prompts\[1\]: leaves no room"):
        attempt(evaluation={"prompts": ["Hello", "\u2603" * 4000]})


def test_the_trackers_get_the_rewards_and_each_sources_loss(attempt, tmp_path):
    training = {"maxSteps": 2, "reportTo": ["tensorboard"]}
    attempt("train", **recipe("dpo", tmp_path, True, training=training, evaluation={"everySteps": 1}))
    (path,) = (tmp_path / "out/tensorboard").iterdir()
    content, scalars = path.read_bytes(), {}
    while content:  # a record is its length, a checksum, the event and another checksum
        end = 12 + int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12:end]), content[end + 4 :]
        scalars |= {(each.tag, event.step): each.simple_value for each in event.summary.value}
    report = json.loads((tmp_path / "out/report.json").read_text())
    expected = {
        ("train/rewards/accuracies", 2): report["metrics"]["rewardAccuracy"][1],
        ("train/rewards/margins", 2): report["metrics"]["rewardMargin"][1],
        ("eval/loss", 0): report["evalLossBefore"],
        ("eval/loss", 1): report["evaluations"][0]["loss"],
        ("eval/rewards/margins", 2): report["evalRewardMargin"],
        ("eval/dataset_mix_0_loss", 2): report["sources"][1]["evalLoss"],
    }
    assert {key: scalars.get(key) for key in expected} == pytest.approx(expected)


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["ddp", "zero2", "zero3", "fsdp"])
def test_two_pods_stop_at_the_same_step_with_the_same_answers(
    attempt, overfitting, training, tmp_path, monkeypatch, strategy
):
    monkeypatch.setattr(samples, "MOST_ANSWER_TOKENS", MOST_ANSWER_TOKENS)
    spec = overfitting(prompts=[*PROMPTS, "Why?"])
    attempt("train", **spec)
    status = jobs.run(training(tmp_path / "pods", **spec, distributed={"pods": 2, "strategy": strategy}), tmp_path)
    found, expected = jobs.report_in(tmp_path / "pods"), jobs.report_in(tmp_path / "out")
    assert (status["result"]["stoppedEarly"], status["result"]["adapterStep"]) == (True, expected["bestStep"])
    assert (found["losses"], found["samples"]) == (pytest.approx(expected["losses"], abs=1e-3), expected["samples"])
    assert found["exportChecks"]["adapterLoss"] == pytest.approx(expected["evalLossAfter"], abs=1e-3)
