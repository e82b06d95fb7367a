"""A report's page, its cost and its settings."""

import base64
import hashlib
import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qlorajob.api.report import RecordedAttempt, Report
from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob.reporting import curves, page, scales
from qlorajob.reporting import settings as job_settings
from qlorajob.reporting.comparison import RunComparison
from qlorajob.reporting.cost import Cost
from qlorajob.reporting.runs import ComparedRun
from tests.support import jobs, reports
from tests.support.reports import attempt

MARKUP = "\"'></title></style></svg><script>alert(1)</script><img src=x onerror=y>{{ 7 * 7 }}&amp;"


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, tag, kind):
        return [found for name, found in self.elements if name == tag and kind in found.get("class", "").split()]

    @property
    def structure(self):
        return [(tag, sorted(found)) for tag, found in self.elements]


def saying(words):
    """A report with the words wherever a user's text can be."""
    source = {"uri": words, "rows": 9, "rowsHeldOut": 1, "examples": 8, "tokens": 80, "evalLossBefore": 3}
    return reports.report(
        words,
        model=words,
        modelRevision=words,
        startingAdapter=words,
        settings={"model.chatTemplate": words, words: 1},
        warnings=[words],
        samples=[dict.fromkeys(("prompt", "before", "after"), words)],
        sources=[source | {"field": words}, source | {"field": "dataset"}],
        attempts=[attempt(job=words, gpus={words: 8}), attempt(job="other")],
        optimisationsDropped=[{"name": words, "reason": words}],
    )


def compared(words):
    runs = [ComparedRun(words, words, saying(words)), ComparedRun("b", "b", reports.report())]
    return RunComparison([*runs, ComparedRun("c", "c", state="Failed", problem=words)]).to_html()


PAGES = pytest.mark.parametrize(
    "page_of", [lambda words: page.render(saying(words)), compared], ids=["report", "compare"]
)


@PAGES
def test_users_text_stays_text(page_of):
    marked, plain = Parsed(page_of(MARKUP)), Parsed(page_of("zzz"))
    assert marked.structure == plain.structure
    assert marked.text.count(MARKUP) == plain.text.count("zzz") > 5


@PAGES
def test_control_characters_are_spelled_out(page_of):
    text = page_of("a\x00\x1b[2J\u202eb \u05e9\u200d")
    assert "a\\x00\\x1b[2J\\u202eb \u05e9\u200d" in text
    assert not {"\x00", "\x1b", "\u202e"} & set(text)


@PAGES
def test_a_page_may_load_nothing_and_needs_nothing(page_of):
    parsed = Parsed(text := page_of("zzz"))
    (style,), (policy,) = re.findall("(?s)<style>(.*)</style>", text), re.findall('Policy" content="(.*)"', text)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")
    assert not {"src", "href", "style"} & {name for _, found in parsed.elements for name in found}
    assert not re.search(r"url\(|@import|<script", text)


@pytest.mark.parametrize(
    "folder", sorted(reports.RELEASED.parents[2].glob("*/out/output")), ids=lambda at: at.parts[-3]
)
def test_a_released_report_says_what_it_lacks(folder):
    report = Report.model_validate(jobs.report_in(folder))
    parsed = Parsed(page.render(report))
    assert f"{report.eval_loss_after:.4f}" in parsed.text
    assert len(parsed.all("polyline", "line")[0]["points"].split()) == len(report.losses)
    assert all(f"{lacking} were not recorded" in parsed.text for lacking in ("lengths", "cost", "settings"))


def test_restarts_and_the_saved_adapter_are_marked_at_their_steps():
    attempts = [attempt(1, 0, 30, outcome="killed"), attempt(2, 25, 60, outcome="stopped"), attempt(3, 60, 100)]
    parsed = Parsed(page.render(reports.report(attempts=attempts, adapterStep=80)))
    assert [each["x1"] for each in parsed.all("line", "restart") if "x1" in each] == ["25.0%", "60.0%"] * 2
    assert parsed.all("circle", "saved")[0]["cx"] == "80.0%"
    assert "GPU-hours121 h 30 min in 3 attempts" in parsed.text
    assert "lost at least 5 steps" in parsed.text


def test_rewards_and_sources_get_charts_of_their_own():
    source = {"uri": "u", "rows": 9, "rowsHeldOut": 1, "examples": 8, "tokens": 80, "evalLossBefore": 3}
    changes = {
        "sources": [source | {"field": "dataset"}, source | {"field": "dataset.mix[0]"}],
        "metrics": {"rewardAccuracy": [0.5] * 100, "rewardMargin": [-1.0, 2.0] * 50},
    }
    titles = [each["aria-label"] for each in Parsed(page.render(reports.report(**changes))).all("svg", "chart")]
    expected = ["Loss", "Held-out loss", "Held-out loss by source", "Reward accuracy", "Reward margin"]
    assert titles == [*(f"{title} by step" for title in expected), "Examples by length"]


def test_a_million_steps_make_a_small_page_that_keeps_a_spike():
    losses = [1.0] * 10**6
    losses[712_345] = 10.0
    text = page.render(reports.report(loss=None).model_copy(update={"losses": losses}))
    (band,) = Parsed(text).all("polygon", "band")
    assert ([point for point in band["points"].split() if point.endswith(",0")], len(text) < 50_000) == (
        ["71.13,0"],
        True,
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=12))
def test_any_losses_lie_inside_their_chart(losses):
    report = reports.report(loss=None, steps=len(losses), losses=losses)
    (line,) = Parsed(page.render(report)).all("polyline", "line")
    assert [0 <= float(each) <= 100 for each in re.split("[ ,]", line["points"])] == [True] * 2 * len(losses)


@pytest.mark.parametrize(
    ("values", "labels"),
    [([0.93, 3], "0.5 1 1.5 2 2.5 3"), ([0.02, 6], "10 1 0.1 0.01"), ([0, 6], "0 2 4 6"), ([0], "0 0.2 0.4 0.6 0.8 1")],
)
def test_an_axis_has_round_ticks(values, labels):
    assert " ".join(map(scales.label, scales.of_values([curves.by_step(values)], True).ticks)) == labels


@pytest.mark.parametrize(
    ("attempts", "words", "count", "restarts", "redone"),
    [
        ([attempt()], "4 GPU-hours", 1, [], 0),
        ([attempt(1, None, None, 900), attempt(2, 0, 7), attempt(3, ranks=2)], "7 GPU-hours", 3, [0], 7),
        ([attempt(1, 0, 50), attempt(4, 40)], "at least 8 GPU-hours", 4, [40], 10),
        ([attempt(1, 0, 50), attempt(1, 50)], "8 GPU-hours", 2, [50], 0),
        ([attempt(1, 0, 50), attempt(2, 50, job="next")], "at least 8 GPU-hours", 3, [50], 0),
        ([attempt(1, 30)], "at least 4 GPU-hours", 1, [30], 0),
        ([attempt(device="cpu", seconds=5400)], "1 h 30 min, no GPU", 1, [], 0),
        ([attempt(1, 0, 9, device="cpu"), attempt(2, 9)], "4 GPU-hours", 2, [9], 0),
    ],
)
def test_the_cost_covers_every_attempt(attempts, words, count, restarts, redone):
    cost = Cost([*map(RecordedAttempt.model_validate, attempts)])
    assert (str(cost), cost.count, cost.restarts, cost.steps_redone) == (words, count, restarts, redone)


def test_settings_have_the_specs_paths_and_no_way_into_a_place():
    bucket = {"endpoint": "https://hidden.example.com", "credentialsSecret": "hidden"}
    signed = {"uri": "https://data.example.com/rows.jsonl?signature=hidden", "tokenSecret": {"name": "hidden"}}
    manifest = jobs.manifest(
        model={"uri": "acme/base@v2", "adapter": "s3://adapters/sft", "s3": bucket, "tokenSecret": {"name": "hidden"}},
        dataset={"uri": "s3://data/rows", "s3": bucket, "mix": [signed], "eval": signed},
        output={"uri": "s3://hidden/out", "s3": bucket},
        distributed={"pods": 2, "gpusPerPod": 4, "strategy": "zero2", "offload": "optimizer"},
        evaluation={"everySteps": 5, "patience": 2},
    )
    spec = validate(manifest).spec
    found = job_settings.of(resolve.plan(spec, resolve.locations(spec, str)), 4)
    assert "hidden" not in json.dumps(found)
    expected = {
        "model.uri": "hf://acme/base@v2",
        "model.adapter": "s3://adapters/sft",
        "dataset.mix[0].uri": "https://data.example.com/rows.jsonl",
        "training.epochs": 1,
        "training.learningRate": 2e-4,
        "evaluation.keepBest": True,
        **{f"distributed.{name}": value for name, value in manifest["spec"]["distributed"].items()},
    }
    assert {path: found.get(path) for path in expected} == expected
    assert "dataset.evalFraction" not in found
