"""`qlorajob doctor` with real pods."""

import json
import re

import pytest

from tests.support import jobs


def doctor(cluster, *flags, job=None):
    """Returns the exit code and the results that each grade has, as "check: message"."""
    done = cluster.cli("doctor", "-o", "json", *flags, *(["-"] if job else []), stdin=json.dumps(job), check=False)
    graded = {"passed": "", "warning": "", "failed": "", "notChecked": ""}
    for result in json.loads(done.stdout)["checks"]:
        graded[result["grade"]] += f"{result['check']}: {result['message']}\n"
    assert cluster.get("jobs,pods,configmaps,qlj", "-l", "qlorajob.dev/doctor")["items"] == []
    return done.returncode, graded


def test_the_cluster_passes_and_what_a_claim_lacks_is_named(cluster):
    code, graded = doctor(cluster, "--claim", "demo")
    assert (code, graded["failed"]) == (0, "")
    assert "user 1000 can create, overwrite, create exclusively, chmod, rename, delete." in graded["passed"]
    assert re.findall(r"(?m)^\w+", graded["warning"] + graded["notChecked"]) == ["image", "driver"]

    (cluster.volume / "roots").mkdir(mode=0o755, exist_ok=True)
    job = jobs.manifest(
        model={"uri": "pvc://absent/model", "cache": "pvc://tiny"},
        dataset={"uri": "pvc://demo/$(HOME) $$.jsonl"},
        output={"uri": "pvc://demo/roots/out"},
    )
    (cluster.volume / "$(HOME) $$.jsonl").touch()
    code, graded = doctor(cluster, job=job)
    assert code == 1
    assert graded["failed"].splitlines() == [
        "claim: The claim absent does not exist in default.",
        "files: In pvc://demo/roots/out, user 1000 cannot create (Permission denied).",
    ]
    assert "can read pvc://demo/$(HOME) $$.jsonl" in graded["passed"]
    assert "The claim tiny has only" in graded["warning"]
    assert list(cluster.volume.parent.glob("*/.qlorajob-doctor-*")) == []


@pytest.mark.long
def test_network_measures_an_all_reduce_between_the_nodes(cluster):
    code, graded = doctor(cluster, "--network", "--gpus", "0")
    assert (code, graded["failed"] + graded["warning"] + graded["notChecked"]) == (0, "")
    speed = re.search(r"2 ranks on node1 and node2 all-reduce 16 MiB over gloo .* of ([\d.]+) Gbit/s", graded["passed"])
    assert float(speed[1]) > 0
    assert cluster.get("pods", "-l", "qlorajob.dev/job")["items"] == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({}, "GpuUnavailable"),  # the nodes' GPUs have no device behind them
        ({"distributed": {"gpusPerPod": 0}, "pod": {"env": [{"name": "GLOO_SOCKET_IFNAME", "value": "ib9"}]}}, "ib9"),
    ],
)
def test_network_names_why_its_job_fails(cluster, spec, reason):
    code, graded = doctor(
        cluster, "--network", job=jobs.script_job("x", "file:///x.py", **{"distributed": {"gpusPerPod": 1}} | spec)
    )
    assert code == 1
    assert re.fullmatch(rf"network: The two-pod job failed with .*{reason}.*\n", graded["failed"])
