"""`qlorajob compare` on the jobs of a real API server. No operator runs, so the test writes their statuses."""

import json

import pytest

from tests.support import jobs, reports

SWEEP = "qlorajob.dev/sweep=bot"
STATUSES = {
    "bot-1": {"phase": "Succeeded"},
    "bot-2": {"phase": "Succeeded"},
    "bot-3": {"phase": "Failed", "reason": "LossDiverged", "message": "The loss is nan at step 7."},
    "bot-4": {"phase": "Running", "progress": {"step": 1200}},
    "bot-5": {"phase": "Succeeded"},  # its output has been deleted
    "other": {"phase": "Succeeded"},
}


@pytest.fixture(scope="module")
def compare(api, tmp_path_factory):
    volume = tmp_path_factory.mktemp("volume")
    for name, loss in (("bot-1", 1.1), ("bot-2", 0.9), ("other", 0.5)):
        reports.write(volume / name, reports.report(name, loss))
    api.kubectl("create", "namespace", "compared")
    api.apply(*(jobs.manifest(name, output={"uri": f"pvc://runs/{name}"}) for name in STATUSES), namespace="compared")
    api.kubectl("label", "qlj", "-n", "compared", *(name for name in STATUSES if name != "other"), SWEEP)
    for name, status in STATUSES.items():
        patch = json.dumps({"status": status})
        api.kubectl("patch", "qlj", name, "-n", "compared", "--subresource=status", "--type=merge", "-p", patch)
    yield lambda *arguments: api.cli("compare", *arguments, "-n", "compared", "--volume", f"runs={volume}", check=False)
    api.kubectl("delete", "qlj", "--all", "-n", "compared")


def test_a_selector_compares_the_finished_jobs_and_shows_the_others(compare):
    found = json.loads(compare("-l", SWEEP, "-o", "json").stdout)
    assert found["best"] == "bot-2"
    assert [run["state"] for run in found["runs"]] == ["Succeeded", "Succeeded", "Failed", "Running", "No report"]
    assert found["findings"][1:3] == [
        "bot-3 is left out: it failed with LossDiverged. The loss is nan at step 7.",
        "bot-4 is left out: it has not finished, and is at step 1,200.",
    ]


def test_jobs_are_named_as_kubectl_prints_them_beside_outputs(compare):
    done = compare("bot-1", "qlorajob.qlorajob.dev/bot-2", "pvc://runs/other")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Best: other, with a held-out loss of 0.5000.")


@pytest.mark.parametrize(
    ("arguments", "words"), [(["bot-9"], "not found"), (["-l", "a=b"], "no job in the namespace compared matches a=b")]
)
def test_naming_no_job_is_a_mistake(compare, arguments, words):
    done = compare("bot-1", *arguments)
    assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)
