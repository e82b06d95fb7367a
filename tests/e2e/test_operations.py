"""Helm and GitOps, around real pods."""

import json

import yaml

from tests.support import argocd, jobs, light_jobs
from tests.support.cluster import CHART, FAULTS_URI


def test_helm_waits_for_a_good_job_and_fails_for_a_bad_one(cluster, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: training, version: 1.0.0}")
    impatient = {"failurePolicy": {"startTimeoutSeconds": 5}, "pod": {"image": "localhost/absent:1"}}
    light = light_jobs.install_code(cluster, "")
    charts = {
        "good": (jobs.script_job("good", "pvc://demo/light/job.py", **light), 0, "Healthy"),
        "bad": (jobs.script_job("bad", FAULTS_URI, "nothing", **impatient), 1, "Degraded"),
        "held": (jobs.script_job("held", FAULTS_URI, "nothing", suspend=True), 0, "Healthy"),
    }
    for name, (job, code, health) in charts.items():
        (tmp_path / "templates/job.yaml").write_text(yaml.safe_dump(job))
        assert (
            argocd.health(json.loads(cluster.apply(job, flags=["--dry-run=server", "-o=json"]).stdout)) == "Progressing"
        )
        done = cluster.helm("install", name, tmp_path, "--wait", "--timeout=40s", check=False)
        assert (done.returncode, argocd.health(cluster.get("qlj", name))) == (code, health), done.stderr
    cluster.kubectl("wait", "--for=condition=Finished", "qlj/good", "qlj/bad", "--timeout=120s")
    cluster.helm("uninstall", *charts)


def test_an_upgrade_does_not_disturb_a_running_job(cluster):
    (upgraded := cluster.volume / "upgraded").unlink(missing_ok=True)
    arguments = ("steps_until", "/mnt/pvc/demo/upgraded")
    cluster.apply(jobs.script_job("steady", FAULTS_URI, *arguments, output={"uri": "pvc://demo"}))
    cluster.status_once("steady", lambda status: "progress" in status)
    upgrade = ("upgrade", "qlorajob", CHART, "-n", "qlorajob", "--reuse-values", "--wait", "--force-conflicts")
    try:
        cluster.helm(*upgrade, "--set=replicas=2,jobDefaults.nccl.debug=WARN")
        cluster.helm("test", "qlorajob", "-n", "qlorajob")
        assert cluster.status("steady")["phase"] == "Running"
        upgraded.touch()
        watched = cluster.cli("watch", "steady").stdout
    finally:
        cluster.helm(*upgrade, "--set=replicas=1")
    assert watched.endswith("Succeeded: The script has ended on every pod.\n")
    assert sorted(cluster.events("steady")) == ["AttemptStarted", "Running", "Succeeded"]
