"""`qlorajob compare` on outputs, and how it chooses the best run."""

import json
import os
import sys

import pytest
from rich.cells import cell_len
from rich.console import Console

from qlorajob.cli import terminal
from qlorajob.cli.main import main
from qlorajob.reporting.comparison import RunComparison
from qlorajob.reporting.runs import ComparedRun
from tests.support import jobs, reports
from tests.support.reports import report

OLD = {"heldOutDigest": None, "settings": None, "attempts": None, "evaluations": None}
DPO = {"objective": "dpo", "settings": {"objective.beta": 0.1}}


def comparison_of(*found):
    return RunComparison([ComparedRun(each.job, f"out/{each.job}", each) for each in found])


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Run the command in a folder with a sweep's three outputs. Return its exit code, its output and its errors."""
    for name, loss, rate in (("a", 1.2, 5e-5), ("b", 0.9, 2e-4), ("c", 1.05, 1e-3)):
        reports.write(tmp_path / name, report(f"bot-{name}", loss, settings={"training.learningRate": rate}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["qlorajob", "compare", *map(str, arguments)])
        return main(), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("ours", "theirs", "obstacle"),
    [
        ({}, {"model": "another/with-the-same-tokens", "settings": {"lora.rank": 4}}, None),
        ({}, {"heldOutDigest": "other", "settings": {"training.seed": 1, "lora.rank": 4}}, "of training.seed."),
        ({}, {"heldOutDigest": "other"}, "their held-out rows or tokens differ."),
        ({}, DPO, "their objectives are"),
        (DPO, DPO, None),
        (DPO, DPO | {"settings": {"objective.beta": 0.5}}, "they differ in objective.beta"),
        (DPO, DPO | {"startingAdapter": "sft"}, "that it started from"),
        ({}, OLD, None),
        (OLD, OLD | {"evalLossBefore": 3.001}, "an older report"),
        (DPO | OLD, DPO | OLD, "an older report"),
    ],
)
def test_only_losses_that_measure_the_same_are_ranked(ours, theirs, obstacle):
    found = comparison_of(report("a", 1.0, **ours), report("b", 0.5, **theirs))
    assert found.best == ([] if obstacle else ["b"])
    assert (obstacle or "Best: b, with a held-out loss of 0.5000.") in found.findings[-1]


def test_each_group_has_its_own_best_and_none_is_the_best_of_all():
    runs = (("a", 1.0, "x"), ("b", 0.2, "y"), ("c", 0.9, "x"), ("d", 0.3, "y"))
    found = comparison_of(*(report(name, loss, heldOutDigest=digest) for name, loss, digest in runs)).to_wire()
    assert (found["best"], [group["best"] for group in found["groups"]]) == (None, [["c"], ["b"]])
    assert found["findings"][0] == "Best of a and c: c, with a held-out loss of 0.9000."


def test_losses_that_print_alike_tie():
    found = comparison_of(report("a", 0.90001), report("b", 0.9), report("c", 0.9001))
    assert (found.findings, found.to_wire()["best"]) == (["Best: b and a tie, with a held-out loss of 0.9000."], None)
    assert comparison_of(report("a", 2e-5), report("b", 1e-5)).best == ["b"]


def test_the_saved_adapter_is_ranked_and_not_a_better_one_that_is_lost():
    overfitted = report("a", 1.0, evaluations=[{"step": 50, "loss": 0.1}, {"step": 100, "loss": 1.0}])
    found = comparison_of(overfitted, report("b", 0.8))
    assert (found.best, found.figures()["Best, not saved"]) == (["b"], ["0.1000 at step 50", ""])


def test_a_run_without_held_out_rows_is_not_ranked():
    assert comparison_of(report("a", None), report("b")).findings == [
        "No run is named the best, as that takes two held-out losses that can be compared.",
        "a is left out: it held no rows out.",
    ]


def test_runs_of_one_name_are_told_apart():
    runs = [ComparedRun(name, source, report()) for name, source in ("jx", "jy", "jy", "kz")]
    assert [run.name for run in RunComparison(runs).runs] == ["x", "y (2)", "y (3)", "k"]


def test_a_sweep_is_shown_with_what_differs_its_curves_and_its_best(compare, tmp_path):
    code, text, _ = compare("a", "b/report.json", "a", "pvc://runs/c", "--volume", "runs=.", "--html", "page.html")
    assert code == 0
    assert text.splitlines()[:9] == [
        "Run             Held-out loss  Before  Steps  Tokens/s  Attempts  Cost",
        "1 bot-a         1.2000         3.0000  100    26,682    1         4 GPU-hours",
        "2 bot-b (best)  0.9000         3.0000  100    26,682    1         4 GPU-hours",
        "3 bot-c         1.0500         3.0000  100    26,682    1         4 GPU-hours",
        "",
        "Run             training.learningRate",
        "1 bot-a         5e-05",
        "2 bot-b (best)  0.0002",
        "3 bot-c         0.001",
    ]
    assert ("Training loss\n" in text, "Held-out loss\n" in text, "\x1b" in text) == (True, True, False)
    assert text.endswith("\nBest: bot-b, with a held-out loss of 0.9000.\n")
    assert "Best: bot-b" in (tmp_path / "page.html").read_text()


def test_json_has_the_best_and_runs_that_are_old_unfinished_or_damaged(compare, tmp_path):
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "c/report.json").write_text('{"version": 1, "losses": [')
    code, text, _ = compare("a", f"file://{tmp_path}/b", "c", "unfinished", reports.RELEASED, "-o", "json")
    _, best, damaged, unfinished, old = (found := json.loads(text))["runs"]
    assert (code, found["best"]) == (0, "bot-b")
    assert (best["settings"], best["gpuHours"], best["attempts"]) == ({"training.learningRate": 2e-4}, 4, 1)
    assert [(each["state"], bool(each["problem"])) for each in (damaged, unfinished)] == [("No report", True)] * 2
    assert (old["steps"], old["settings"], old["gpuHours"]) == (12, None, None)
    assert compare("c", "unfinished", "--html", "page.html")[0] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "needs jobs' names, outputs or --selector"),
        (["a", "runs/typo"], "there is no file or folder runs/typo"),
        (["a", "typo"], "there is no file or folder typo, and"),
        (["a", "ftp://host/out"], "must be pvc://"),
        (["a", "--html", "absent/page.html"], "cannot write absent/page.html"),
        (["a"] * 257, "at most 256 runs"),
    ],
)
def test_a_mistake_is_one_line(compare, arguments, words):
    code, text, error = compare(*arguments)
    assert (code, text, words in error, error.count("\n")) == (2, "", True, 1)


@pytest.mark.parametrize("width", [24, 50, 200])
def test_users_text_stays_text_and_fits_the_terminal(compare, tmp_path, monkeypatch, width):
    template = "{% for message in messages %}\n" * 9
    reports.write(tmp_path / "x", report("[red]\x1b[2J\n模型", 0.5, settings={"model.chatTemplate": template + "ONE"}))
    reports.write(tmp_path / "y", report("y", settings={"model.chatTemplate": template + "TWO"}))
    monkeypatch.setattr(terminal, "console", lambda: Console(width=width, markup=False, force_terminal=False))
    _, text, _ = compare("a", "x", "y")
    assert max(map(cell_len, text.splitlines())) <= width
    assert "\x1b" not in text
    assert all(words in "".join(text.split()) for words in (r"[red]\x1b[2J\n模型", "ONE", "TWO", "0.5000"))


def test_a_spike_shows_in_the_terminal(compare, tmp_path):
    reports.write(tmp_path / "x", report(loss=None, steps=5000, losses=[1.0] * 2500 + [10.0] + [1.0] * 2499))
    lines = compare("x")[1].splitlines()
    top = lines[lines.index("Training loss") + 1]
    assert (top.startswith("10 ┤"), len(top[4:].strip()), 45 <= len(top) <= 52) == (True, 1, True)


def test_output_that_is_not_unicode_goes_without_curves(tmp_path):
    done = jobs.cli("compare", reports.write(tmp_path / "a", report()), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "1.0000" in done.stdout, "\\u" in done.stdout) == (0, True, False)
