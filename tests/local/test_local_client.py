"""The SDK on this machine, with real pods."""

import subprocess
import sys

import pytest

from qlorajob.client import Client, ClientError, JobFailed, JobNotFound, Manifest, NoReport, Phase, outputs, read_report
from tests.support import attempts, jobs, light_jobs, processes
from tests.support.cluster import eventually

RELEASED = jobs.ROOT / "tests/support/released/training/out/output"
SCRIPT = """
import os, pathlib, sys, time
pathlib.Path(os.environ["GATE"] + ".pids-" + os.environ["RANK"]).write_text(f"{os.getpid()} {os.getppid()}")
print("began", os.environ["RANK"], flush=True)
while not pathlib.Path(os.environ["GATE"]).exists():
    time.sleep(0.05)
print("ended", os.environ["RANK"], flush=True)
sys.exit(int(pathlib.Path(os.environ["GATE"]).read_text() or 0))
"""


@pytest.fixture
def gated(tmp_path):
    """Makes a job of two pods without torch, which exits with the number in the file of its name, once that exists."""
    light_jobs.write_code(tmp_path, SCRIPT)
    gates = []

    def make(name):
        gates.append(tmp_path / name)
        variables = {"PYTHONPATH": tmp_path / "light", "GATE": tmp_path / name}
        pod = {"env": [{"name": key, "value": str(value)} for key, value in variables.items()]}
        job = jobs.script_job(name, "pvc://demo/light/job.py", pod=pod | {"terminationGracePeriodSeconds": 5})
        return Manifest([job | {"metadata": {"name": name, "labels": {"team": name[0]}}}])

    yield make
    for gate in gates:  # a pod that a failed test has left would wait for ever
        gate.touch()


def has_begun(job):
    return eventually(lambda: job.status().attempt and len([x for x in job.logs() if "began" in x.text]) == 2, 60, 0.1)


def test_jobs_take_turns_and_a_suspended_one_gives_its_turn_away(gated, tmp_path):
    with Client.local({"demo": tmp_path}) as client:
        first, second = client.submit(gated("first")), client.submit(gated("second"))
        followed = first.logs(follow=True, rank=1)
        has_begun(first)
        assert (second.status().phase, "waits for first" in second.last_status.message) == (Phase.PENDING, True)
        with pytest.raises(TimeoutError, match="second is still Pending"):
            second.wait(0.3)
        first.suspend()
        assert first.wait(60, until=Phase.SUSPENDED).phase is Phase.SUSPENDED
        (tmp_path / "second").write_text("3")
        with pytest.raises(JobFailed, match="second failed with") as failed:
            second.wait(60)
        assert failed.value.failure == second.status().failure
        (tmp_path / "first").touch()
        first.resume()
        lines = [(line.attempt, line.text) for line in followed if line.text.startswith(("began", "ended"))]
        assert lines == [(1, "began 1"), (2, "began 1"), (2, "ended 1")]
        assert (first.wait(60).attempt, len(list(first.logs(attempt=1, tail=1)))) == (2, 2)
        assert [[job.name for job in client.list(each)] for each in ("", "team=s", "other")] == [
            ["first", "second"],
            ["second"],
            [],
        ]
        assert client.submit(gated("first")).status().attempt == 2
        for call, error, words in (
            (first.suspend, ClientError, "has succeeded, which is final"),
            (first.report, NoReport, "runs its own script"),
            (lambda: client.submit(gated("first").changed({"distributed.pods": 1})), ClientError, "another spec"),
            (lambda: client.list("team in (f)"), ClientError, "only KEY and KEY=VALUE"),
        ):
            with pytest.raises(error, match=words):
                call()


def test_no_pod_outlives_its_job_or_the_script(gated, tmp_path):
    def alive(name):
        """Whether the rank and the supervisor of each pod run."""
        pids = [int(pid) for rank in (0, 1) for pid in (tmp_path / f"{name}.pids-{rank}").read_text().split()]
        return [bool(processes.command_of(pid)) for pid in pids]

    (file := tmp_path / "job.yaml").write_text(gated("left").to_yaml())
    script = (
        "import sys; from qlorajob.client import Client, load\n"
        "job = Client.local({'demo': sys.argv[2]}).submit(load(sys.argv[1]))\n"
        "began = (line.text for line in job.logs(follow=True) if 'began' in line.text)\n"
        "print(*sorted([next(began), next(began)]))"
    )
    done = subprocess.run([sys.executable, "-c", script, file, tmp_path], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr, alive("left")) == ("began 0 began 1\n", "", [False] * 4)
    with Client.local({"demo": tmp_path}) as client:
        has_begun(job := client.submit(gated("deleted")))
        assert alive("deleted") == [True] * 4
        job.delete()
        assert alive("deleted") == [False] * 4
        client.submit(gated("deleted").changed({"suspend": True}))
        with pytest.raises(JobNotFound, match="another job has its name"):
            job.status()


def test_a_missing_volume_is_found_before_any_job_starts(gated):
    with Client.local() as client:
        with pytest.raises(ClientError, match=r"job: spec\.script\.uri needs the volume demo"):
            client.submit(gated("job"))
        assert client.list() == []


@attempts.ONE_CLOUD_QUICKLY
def test_a_report_is_read_from_a_bucket(bucket):
    job = jobs.manifest(output=bucket.section("out"))
    with pytest.raises(NoReport, match=r"/out has no report\.json$"):
        outputs.report_of(job, {})
    bucket.put({"out/report.json": (RELEASED / "report.json").read_bytes()})
    assert outputs.report_of(job, {}) == read_report(RELEASED)
