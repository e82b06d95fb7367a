"""DPO, KTO and ORPO in this process, against their formulas on the plain library's model."""

import dataclasses
import math

import numpy as np
import pytest
import torch
import transformers
from torch.nn.functional import logsigmoid

from qlorajob_supervisor.protocol import channel
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.evaluation import reference, scoring
from qlorajob_trainer.evaluation.scoring import Scorer
from qlorajob_trainer.models import adapter
from tests.support import attempts, in_process, jobs, models, pictures, preferences
from tests.support.preferences import recipe

attempt = attempts.attempt

BETA = 0.3


def token_log_probs(model, sequence):
    tokens = torch.from_numpy(sequence.tokens).long()
    return model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


def answer(model, sequence):
    return token_log_probs(model, sequence)[sequence.supervised[1:]]


def log_ratios(model, sequences):
    with model.disable_adapter(), torch.no_grad():
        before = torch.stack([answer(model, each).sum() for each in sequences])
    return torch.stack([answer(model, each).sum() for each in sequences]) - before


def dpo(model, step):
    margins = BETA * (log_ratios(model, step) - log_ratios(model, [each.rejected for each in step]))
    return -logsigmoid(margins).mean(), margins, margins.mean()


def kto(model, step):
    kl = log_ratios(model, [each.mismatched for each in step]).mean().clamp(min=0).detach()
    rewards, is_good = BETA * (log_ratios(model, step) - kl), torch.tensor([each.is_desirable for each in step])
    losses = torch.cat([1 - rewards[is_good].sigmoid(), 2 * (1 - (-rewards[~is_good]).sigmoid())])
    margin = rewards[is_good].mean().nan_to_num() - rewards[~is_good].mean().nan_to_num()
    return losses.mean(), rewards.where(is_good, -rewards), margin


def orpo(model, step):
    means = torch.stack([torch.stack([answer(model, each).mean() for each in pair.sequences]) for pair in step])
    odds = means.exp() / (1 - means.exp())
    cross_entropy = -torch.cat([token_log_probs(model, each) for each in step]).mean()
    margins = BETA * (means[:, 0] - means[:, 1])
    return cross_entropy - BETA * logsigmoid((odds[:, 0] / odds[:, 1]).log()).mean(), margins, margins.mean()


@pytest.mark.parametrize("formula", [dpo, kto, orpo])
def test_each_objective_trains_as_its_formula_does(attempt, tiny_model, tmp_path, formula):
    settings = {"beta": BETA} | ({"undesirableWeight": 2.0} if formula is kto else {})
    spec = recipe(formula.__name__, tmp_path, training={"maxSteps": 6, "schedule": "constant", "maxGradNorm": 0.0})
    setup = attempt(**spec | {"objective": spec["objective"] | settings})
    model, expected = in_process.load(tiny_model, lora={"rank": 4}), []
    optimizer = torch.optim.AdamW(adapter.trainable(model).values(), lr=0.003, weight_decay=0)
    for step in range(6):
        loss, margins, margin = formula(model, [setup.data.train[index] for index in setup.order.examples_of(step)])
        expected.append([loss.item(), (margins > 1e-4).float().mean().item(), margin.item()])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    report = jobs.report_in(tmp_path / "out")
    found = [report["losses"], report["metrics"]["rewardAccuracy"], report["metrics"]["rewardMargin"]]
    assert np.transpose(found) == pytest.approx(np.array(expected), abs=2e-4)
    assert report["evalLossAfter"] == pytest.approx(formula(model, list(setup.data.held_out))[0].item(), abs=2e-4)
    assert report["evalLossAfter"] < report["evalLossBefore"]
    assert (report["objective"], "packing" in report["optimisations"]) == (formula.__name__, True)
    assert report["exportChecks"]["adapterLoss"] == pytest.approx(report["exportChecks"]["trainedLoss"], rel=1e-4)


@pytest.mark.parametrize("window", [None, 7])
def test_a_pairs_prompt_is_computed_once_and_gives_each_answer_its_own_gradient(tmp_path, window):
    adapted = in_process.partly_trained(transformers.MistralConfig(**in_process.GATED, sliding_window=window), tmp_path)

    def pair(seed, length, shared, other):
        chosen = in_process.example(seed, length)
        tokens = np.append(chosen.tokens[:shared], np.arange(100, 100 + other)).astype(np.int32)
        return dataclasses.replace(chosen, rejected=Example(tokens, np.arange(len(tokens)) >= 8))

    # The answers differ at once, begin alike, and one is the other's beginning.
    pairs = [pair(1, 20, 8, 5), pair(2, 30, 14, 25), pair(3, 25, 12, 0)]
    sequences = [each for example in pairs for each in example.sequences]
    expected = in_process.plain_result(adapted, sequences)
    with in_process.selected(adapted) as selection:
        assert selection.forward.collate(pairs).inputs["input_ids"].shape == (1, 20 + 5 + (30 - 5) + 25 + (25 - 5))
        assert max(in_process.errors_against(expected, selection.forward, pairs)) < 1e-4


@pytest.fixture
def scored(monkeypatch):
    """How many examples each chunk of the reference has had."""
    counts, compute = [], reference.ReferenceLogProbs._compute
    monkeypatch.setattr(
        reference.ReferenceLogProbs, "_compute", lambda *given: (counts.append(compute(*given)), counts[-1])[1]
    )
    return counts


def test_the_reference_is_computed_once_and_again_only_if_it_is_lost(attempt, tmp_path, scored):
    spec, output = recipe("dpo", tmp_path, training={"maxSteps": 3}), tmp_path / "out"
    attempt(**spec)
    expected = preferences.curves(jobs.report_in(output))
    assert (scored, expected[0]) == ([3 * 7, 4], pytest.approx(math.log(2)))  # no row that the steps never draw
    jobs.rewind(output, 2)
    attempt(**spec)
    assert (len(scored), preferences.curves(jobs.report_in(output))) == (2, expected)
    jobs.rewind(output, 2)
    (output / reference.FILE).write_bytes((output / reference.FILE).read_bytes()[:-1] + b"?")
    attempt(**spec)
    assert (len(scored), preferences.curves(jobs.report_in(output))) == (4, expected)


def test_a_stop_keeps_the_part_of_the_reference_that_is_done(attempt, tmp_path, scored, monkeypatch):
    spec = recipe("kto", tmp_path, training={"maxSteps": 6})
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "_AT_ONCE_PER_RANK", 10)
        patch.setattr(channel, "stop_requested", lambda: len(scored) == 2)
        attempt("train", **spec)
    assert not (tmp_path / "out/checkpoints").exists()
    attempt(**spec)
    assert (scored, jobs.report_in(tmp_path / "out")["losses"][0]) == ([10, 10, 16, 4], pytest.approx(0.5))


def test_another_trainings_reference_is_not_used(attempt, tmp_path, scored, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Scorer, "measure", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            attempt(**recipe("dpo", tmp_path))
    attempt(**recipe("dpo", tmp_path, quantization={"bits": 16}))
    assert (scored, jobs.report_in(tmp_path / "out")["losses"][0]) == ([36, 4] * 2, pytest.approx(math.log(2)))


def with_dropout(folder):
    config = transformers.GPT2Config(vocab_size=512, n_embd=64, n_layer=2, n_head=4, resid_pdrop=0.3, attn_pdrop=0.3)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    models.tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("objective", "first", "write"),
    [
        ("dpo", math.log(2), with_dropout),
        pytest.param("dpo", math.log(2), models.write_tiny_t5, marks=pytest.mark.long),
        ("kto", 0.5, models.write_tiny_t5),
    ],
)
def test_models_that_cannot_be_packed_start_at_the_reference(attempt, tmp_path, objective, first, write):
    model = {"uri": f"file://{write(tmp_path / 'model')}"}
    attempt(**recipe(objective, tmp_path, model=model, training={"maxSteps": 4}, evaluation={"prompts": ["Hello"]}))
    report = jobs.report_in(tmp_path / "out")
    assert (report["losses"][0], "packing" in report["optimisations"]) == (pytest.approx(first, abs=1e-5), False)
    assert report["evalLossAfter"] < report["evalLossBefore"]


def test_a_preference_is_merged_into_the_weights_that_it_was_learnt_on(attempt, tmp_path):
    attempt(**recipe("dpo", tmp_path, output={"merge": True}, training={"maxSteps": 2}))
    checks = jobs.report_in(tmp_path / "out")["exportChecks"]
    assert (checks["mergedInto"], checks["mergedLoss"]) == ("dequantized", pytest.approx(checks["trainedLoss"], 1e-4))


@pytest.mark.parametrize(
    ("labels", "words"), [([1] * 8, "needs both kinds"), ([1] * 7 + [0], "undesirableWeight, to 7")]
)
def test_lopsided_labels_are_warned_of(attempt, tmp_path, labels, words):
    rows = [{"prompt": f"Why {n}?", "completion": "So.", "label": label} for n, label in enumerate(labels)]
    dataset = {"uri": preferences.write(tmp_path / "rows.jsonl", rows), "evalFraction": 0.0}
    (warning,) = attempt("claim", objective={"type": "kto"}, dataset=dataset).warnings
    assert words in warning


@pytest.mark.parametrize(
    "objective", ["dpo", *(pytest.param(each, marks=pytest.mark.long) for each in ("kto", "orpo"))]
)
def test_both_answers_see_the_rows_image(attempt, tmp_path, objective):
    """Each answer is right for one colour and wrong for the other, so only the image tells them apart."""
    rows = []
    for number in range(24):
        right, wrong = ("red", "blue")[:: 1 if number % 2 else -1]
        (tmp_path / f"{number}.png").write_bytes(pictures.picture(right, number))
        labelled = {"completion": right if number % 4 < 2 else wrong, "label": number % 4 < 2}
        answers = labelled if objective == "kto" else {"chosen": right, "rejected": wrong}
        rows.append({"prompt": pictures.QUESTION, "images": [f"{number}.png"], **answers})
    model = {"uri": f"file://{pictures.write_model('Qwen2.5-VL', tmp_path / 'model')}"}
    dataset = {"uri": preferences.write(tmp_path / "rows.jsonl", rows), "evalFraction": 0.3}
    training = {"epochs": None, "maxSteps": 12, "batchSize": 6, "learningRate": 0.003}
    attempt("train", model=model, dataset=dataset, objective={"type": objective}, training=training)
    assert jobs.report_in(tmp_path / "out")["evalRewardAccuracy"] == 1
