"""An output stays on the commits that it began with, whatever is pushed to the hub meanwhile."""

import json

import pytest
from safetensors.torch import load, save

from qlorajob_supervisor.protocol.channel import Diagnosed
from tests.support import attempts, jobs, web
from tests.support.attempts import files_in

ROWS = jobs.TICKETS.read_bytes().splitlines(keepends=True)
FIRST, SECOND = b"".join(ROWS[:30]), b"".join(ROWS[30:70])
ON_THE_HUB = {"model": {"uri": "acme/base"}, "dataset": {"uri": "hf://datasets/acme/rows"}}
attempt = attempts.attempt


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    with web.as_the_hub(web.Hub({"a.jsonl": FIRST}, files_in(tiny_model)), monkeypatch, tmp_path / "hub") as served:
        yield served


def push_another_model(hub, branch="main"):
    files = hub.base.files()
    weights = {name: 2 * weight for name, weight in load(files["model.safetensors"]).items()}
    changed = {"model.safetensors": save(weights), "chat_template.jinja": b"New: " + files["chat_template.jinja"]}
    return hub.base.push(files | changed, branch)


def conflict(attempt, **spec):
    with pytest.raises(Diagnosed) as raised:
        attempt("claim", **ON_THE_HUB | spec)
    assert raised.value.reason == "OutputConflict"
    return str(raised.value)


def test_a_resumed_job_trains_merges_and_checks_on_the_first_commits(attempt, hub, tmp_path, monkeypatch):
    spec, output = ON_THE_HUB | {"output": {"merge": True}}, tmp_path / "out"
    attempt(**spec)
    undisturbed, merged = jobs.report_in(output), files_in(output / "merged")
    jobs.rewind(output, 1)
    newest = push_another_model(hub), hub.rows.push({"a.jsonl": SECOND})
    with web.as_the_hub(hub, monkeypatch, tmp_path / "another-pod"):
        attempt(job="2", **spec)
    report = jobs.report_in(output)
    assert (report["modelRevision"], report["rowsRead"]) == (web.COMMIT, 30)
    assert report["losses"] == pytest.approx(undisturbed["losses"], abs=1e-5)
    assert report["exportChecks"] == pytest.approx(undisturbed["exportChecks"], abs=1e-5)
    assert (output / "merged/chat_template.jinja").read_bytes() == merged["chat_template.jinja"]
    assert json.loads((output / "adapter/adapter_config.json").read_text())["revision"] == web.COMMIT
    assert all(f"has moved on to the commit {commit}" in " ".join(report["warnings"]) for commit in newest)


def test_a_job_that_saved_nothing_binds_only_its_own_attempts(attempt, hub):
    attempt("claim", **ON_THE_HUB)
    newest = push_another_model(hub)
    hub.rows.push({"a.jsonl": SECOND})
    again, another = attempt("claim", **ON_THE_HUB), attempt("claim", job="2", **ON_THE_HUB)
    assert (again.base.revision, again.data.summary.rows_read) == (web.COMMIT, 30)
    assert (another.base.revision, another.data.summary.rows_read, another.warnings) == (newest, 40, [])


def test_a_named_branch_is_pinned_and_another_revision_is_a_conflict(attempt, hub):
    hub.base.branches["v1"] = web.COMMIT
    attempt("train", **ON_THE_HUB | (on_v1 := {"model": {"uri": "acme/base@v1"}}))
    newest = push_another_model(hub)
    hub.base.branches["v1"] = newest
    hub.repositories["models/acme/other"] = other = web.Repository({})
    other.push(hub.base.files())
    assert attempt("claim", **ON_THE_HUB | on_v1).base.revision == web.COMMIT
    for uri in ("acme/base", "acme/base@main", f"acme/base@{newest}", "acme/other"):
        assert "a different model" in conflict(attempt, model={"uri": uri})
    rows = {"uri": f"hf://datasets/acme/rows@{hub.rows.push({'a.jsonl': SECOND})}"}
    assert conflict(attempt, **on_v1, dataset=rows).endswith("a different data")


def test_a_commit_that_is_gone_leaves_it_to_the_fingerprint(attempt, hub):
    attempt("train", **ON_THE_HUB)
    squashed = hub.rows.push({"a.jsonl": FIRST})
    del hub.rows.commits[web.COMMIT]
    assert attempt("claim", **ON_THE_HUB).pins.dataset.commit == squashed
    hub.rows.push({"a.jsonl": SECOND})
    del hub.rows.commits[squashed]
    assert conflict(attempt).endswith("a different data")


def test_an_output_of_an_older_trainer_is_pinned_by_its_fingerprint(attempt, hub, tmp_path):
    attempt("train", **ON_THE_HUB)
    (tmp_path / "out/commits.json").unlink()
    newest = push_another_model(hub)
    hub.repositories["models/acme/other"] = other = web.Repository({})
    other.push(hub.base.files())
    del other.commits[web.COMMIT]
    for uri in (f"acme/base@{newest}", "acme/other"):
        assert "a different model" in conflict(attempt, model={"uri": uri})
    assert attempt("claim", **ON_THE_HUB).base.revision == web.COMMIT


def test_an_output_begun_without_regard_to_configs_does_not_resume_on_other_rows(attempt, hub, tmp_path):
    card = b"---\nconfigs: [{config_name: all, data_files: a.jsonl}]\n---\n"
    hub.rows.push({"a.jsonl": FIRST, "b.jsonl": SECOND, "README.md": card})
    as_before = {"dataset": ON_THE_HUB["dataset"] | {"files": ["*.jsonl"]}}
    assert attempt("train", **ON_THE_HUB | as_before).data.summary.rows_read == 70
    (tmp_path / "out/commits.json").unlink()
    assert conflict(attempt).endswith("a different data")
    attempt("claim", **ON_THE_HUB | as_before)
