"""Several sources in one training."""

import collections

import numpy as np
import pytest

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import order
from tests.support import attempts, jobs, preferences
from tests.support.encoding import shown

attempt = attempts.attempt


@pytest.mark.parametrize("seed", range(20))
def test_each_step_has_the_sources_shares_and_no_row_is_repeated_before_its_time(seed):
    random = np.random.RandomState(seed)
    sizes, weights = random.randint(1, 200, 3).tolist(), random.uniform(0.2, 3, 3)
    mixed = order.of(sizes, weights.tolist(), 16, seed)
    steps = [mixed.examples_of(step) for step in range(3 * mixed.steps_per_epoch - 1)]
    bounds, drawn = np.cumsum([0, *sizes]), np.concatenate(steps)
    for step in steps:
        assert np.histogram(step, bounds)[0] == pytest.approx(len(step) * weights / weights.sum(), abs=2)
    for start, size in zip(bounds, sizes, strict=False):
        own = drawn[(start <= drawn) & (drawn < start + size)]
        assert all(len(set(each)) == len(each) for each in np.split(own, range(size, len(own), size)))
    assert (mixed.times_drawn(len(steps), sum(sizes)) == np.bincount(drawn, minlength=sum(sizes))).all()
    assert [mixed.examples_of(step) for step in reversed(range(len(steps)))] == steps[::-1]


def test_without_weights_an_epoch_has_every_example_once():
    mixed = order.of([5, 30], [None, None], 4, 1)
    assert sorted(index for step in range(9, 18) for index in mixed.examples_of(step)) == list(range(35))


def test_the_order_of_a_mixture_never_changes():
    """A resumed training goes on in it."""
    assert [order.of([10, 4], [1, 1], 4, seed).examples_of(4) for seed in (42, 43)] == [[7, 12, 8, 11], [3, 10, 7, 13]]


def test_each_source_has_its_own_format_place_and_figures(attempt, tmp_path, gs_bucket):
    table = "Frage;Antwort;Notiz\n" + "".join(f"Größe {n}?;Ja, {n}.;alt\n" for n in range(10))
    gs_bucket.put({"data/fragen.csv": table.encode("cp1252")})
    texts = preferences.write(tmp_path / "texts.jsonl", [{"text": f"Line {n}."} for n in range(20)])
    in_a_bucket = gs_bucket.section("data/fragen.csv") | {"encoding": "cp1252", "weight": 2.0}
    mix = [in_a_bucket | {"columns": {"prompt": "Frage", "completion": "Antwort"}}, {"uri": texts, "weight": 1.0}]
    setup = attempt(dataset={"weight": 1.0, "mix": mix}, training={"epochs": None, "maxSteps": 3, "batchSize": 8})
    report, tokens = jobs.report_in(tmp_path / "out"), collections.Counter()
    for index in (index for step in range(3) for index in setup.order.examples_of(step)):
        text = shown(example := setup.data.train[index], setup.base.tokenizer)
        tokens[1 if "Größe" in text else 2 if "ine " in text and "<start>" not in text else 0] += len(example.tokens)
    assert [(each["rows"], each["rowsHeldOut"], each["examples"], each["tokens"]) for each in report["sources"]] == [
        (160, 16, 6, tokens[0]),
        (10, 1, 12, tokens[1]),
        (20, 2, 6, tokens[2]),
    ]
    held_out = setup.data.held_out
    counts = [sum(each.supervised_count for each in held_out.where(held_out.sources == n)) for n in range(3)]
    losses = [each["evalLoss"] for each in report["sources"]]
    assert (len(set(losses)), np.average(losses, weights=counts)) == (3, pytest.approx(report["evalLossAfter"]))
    (warning,) = report["warnings"]
    assert warning.startswith("spec.dataset.mix[0]: In 10 of 10 rows (first: fragen.csv line 2), the model never sees")
    assert warning.endswith("and the rest in spec.dataset.mix[0].ignore.")


def test_an_error_names_its_source(attempt, tmp_path):
    with pytest.raises(Diagnosed, match=r"^spec.dataset.mix\[0\]: .* name yours in spec.dataset.mix\[0\].columns"):
        attempt(dataset={"mix": [{"uri": preferences.write(tmp_path / "rows.jsonl", [{"a": "b"}])}]})


def test_a_weight_beside_none_is_spelled_out_and_another_weight_is_another_training(attempt, tmp_path):
    other = {"uri": preferences.write(tmp_path / "rows.jsonl", [{"text": "One."}, {"text": "Two."}])}
    (warning,) = attempt("train", dataset={"mix": [other | {"weight": 16.0}]}).warnings
    assert warning.endswith("the mixture is 90.00% spec.dataset, 10.00% spec.dataset.mix[0].")
    with pytest.raises(Diagnosed, match="a different mix"):
        attempt(dataset={"mix": [other | {"weight": 17.0}]})
