"""The SDK and the commands that use it, with the docs' own scripts."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from tests.support import doc_examples, jobs, light_jobs
from tests.support.cluster import eventually

RATES = ("0.00001", "0.001", "0.01")
COUNTING = """
import itertools, os, pathlib, time
for number in itertools.count():
    print("line", number, "of", os.environ["RANK"], flush=True)
    if pathlib.Path("/mnt/pvc/demo/light/enough").exists() and number >= 5:
        break
    time.sleep(0.2)
print("last of", os.environ["RANK"])
"""


@pytest.fixture
def example(cluster, tmp_path):
    """Runs a script of the docs on a job.yaml with these objects, and returns what it has printed."""

    def run(name, *objects):
        (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(objects))
        done = cluster.run("env", "-C", tmp_path, sys.executable, "-c", doc_examples.WITH_A_CLUSTER[name])
        assert done.stderr == ""
        return done.stdout

    return run


def test_these_are_all_the_examples_that_need_a_cluster():
    assert sorted(doc_examples.WITH_A_CLUSTER) == ["sdk-1", "sweeps-1"]


def test_a_sweep_runs_and_compare_picks_out_its_best(cluster, training, example, tmp_path):
    job = training("bot", **jobs.SMALL_PODS)
    swept = cluster.cli("sweep", "-", f"--set=training.learningRate={','.join(RATES)}", stdin=json.dumps(job)).stdout
    cluster.kubectl("apply", "-f", "-", stdin=swept)
    *_, best = names = [f"bot-learningrate-{rate}" for rate in RATES]
    assert example("sweeps-1", job) == f"the best is {best}\n"  # it finds the same three jobs
    losses = [jobs.report_in(cluster.volume / "bot" / name)["evalLossAfter"] for name in names]
    assert losses == sorted(set(losses), reverse=True)

    listed = cluster.cli("list", "-l", "qlorajob.dev/sweep=bot").stdout.splitlines()
    assert [line.split()[:3] + line.split()[4:5] for line in listed[1:]] == [
        [name, "Succeeded", "6/6", f"{loss:.4f}"] for name, loss in zip(names, losses, strict=True)
    ]
    cluster.kubectl("delete", "jobs", "-l", f"qlorajob.dev/job={best}")  # as its time to live would
    compared = cluster.cli("compare", "-l", "qlorajob.dev/sweep=bot", "-o", "json", "--html", tmp_path / "sweep.html")
    assert json.loads(compared.stdout)["best"] == best
    assert all(name in (tmp_path / "sweep.html").read_text() for name in names)
    assert example("sdk-1", yaml.safe_load(swept.split("\n---\n")[0])).endswith(f"held-out loss: {losses[0]}\n")
    eventually(lambda: "-read-" not in cluster.kubectl("get", "pods").stdout)

    (cluster.volume / "bot" / best / "report.json").unlink()
    assert "report.json: No such file or directory" in cluster.cli("compare", *names[1:], check=False).stdout


def test_the_ten_line_script_streams_progress_and_catches_the_failure(cluster, training, tmp_path):
    job = training("late", training={"epochs": None, "maxSteps": 100_000}, **jobs.SMALL_PODS)
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    command = [cluster.state / "run", "env", "-C", tmp_path, sys.executable, "-uc", doc_examples.ALL["sdk-1"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            steps = set()
            while len(steps) < 2:
                steps.add(re.fullmatch(r"step (\d+) of 100000, loss \S+\n", script.stdout.readline())[1])
            cluster.kubectl("patch", "qlj", "late", "--type=merge", "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
            *_, reason, fix = script.stdout.readlines()
            assert script.wait() == 0
        finally:
            script.kill()
    assert (reason.split()[0], fix.strip()) == ("DeadlineExceeded", cluster.status("late")["failure"]["fix"])


@pytest.mark.parametrize("with_outage", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_followed_log_has_each_line_once_through_a_suspension_to_the_end(cluster, tmp_path, with_outage):
    (enough := cluster.volume / "light/enough").unlink(missing_ok=True)
    spec = jobs.merged(light_jobs.install_code(cluster, COUNTING), {"pod": {"terminationGracePeriodSeconds": 5}})
    cluster.apply(jobs.script_job("counting", "pvc://demo/light/job.py", **spec))
    command, log = [cluster.state / "run", jobs.QLORAJOB, "logs", "counting", "--follow"], tmp_path / "log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT) as following:
        try:
            eventually(lambda: all(f"line 3 of {rank}" in log.read_text() for rank in (0, 1)))
            if with_outage:
                cluster.restart_api_server()
                seen = len(log.read_text())
                eventually(lambda: len(log.read_text()) > seen)
            cluster.cli("suspend", "counting")
            cluster.status_once("counting", lambda status: status["phase"] == "Suspended")
            enough.touch()
            cluster.cli("resume", "counting")
            assert following.wait(120) == 0, log.read_text()
        finally:
            following.kill()
    first, second = log.read_text().split("== attempt 2 ==\n")
    for rank in (0, 1):
        numbers = [
            list(map(int, re.findall(rf"\[rank {rank}\] line (\d+) of {rank}", each))) for each in (first, second)
        ]
        assert numbers == [list(range(len(numbers[0]))), list(range(6))]
        assert second.count(f"last of {rank}") == 1
    assert sorted(first.splitlines()) == sorted(cluster.cli("logs", "counting", "--attempt=1").stdout.splitlines())
    assert sorted(second.splitlines()) == sorted(cluster.cli("logs", "counting").stdout.splitlines())
