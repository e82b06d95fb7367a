"""The operator against a real control plane. With no nodes, every pod stays Pending."""

import json
import re
import subprocess

import pytest

from tests.support.cluster import eventually
from tests.support.jobs import QLORAJOB, manifest

CHILDREN = "configmaps,services,jobs,pods"

pytestmark = pytest.mark.usefixtures("operator")


def test_a_job_gets_its_children_and_takes_them_along(api):
    api.apply(manifest("llama-3.1", distributed={"pods": 2}))
    status = api.status_once("llama-3.1", lambda status: status.get("reason"))
    assert (status["phase"], status["reason"], status["observedGeneration"]) == ("Pending", "Unschedulable", 1)
    eventually(
        lambda: (
            sorted(c["kind"] for c in api.children(CHILDREN, "llama-3.1"))
            == ["ConfigMap", "Job", "Pod", "Pod", "Service"]
        )
    )
    metadata = api.get("qlj", "llama-3.1")["metadata"]
    assert "finalizers" not in metadata
    assert list(metadata["annotations"]) == ["kubectl.kubernetes.io/last-applied-configuration"]
    api.kubectl("delete", "qlj", "llama-3.1")
    eventually(lambda: not api.children(CHILDREN, "llama-3.1"))


def test_an_invalid_spec_fails_with_its_path_and_starts_nothing(api):
    api.apply(manifest("invalid", output={"uri": "pvc://demo/../x"}))
    api.kubectl("wait", "--for=condition=Failed", "qlj/invalid")
    assert api.status("invalid")["failure"]["message"].startswith("spec.output.uri")
    assert api.kubectl("get", "qlj", "invalid").stdout.split()[:10] == [
        *("NAME", "PHASE", "STEP", "LOSS", "ATTEMPT", "REASON", "AGE"),
        *("invalid", "Failed", "InvalidSpec"),
    ]
    assert not api.children(CHILDREN, "invalid")
    events = eventually(lambda: api.get("events", "--field-selector=involvedObject.name=invalid")["items"])
    assert [(event["type"], event["reason"]) for event in events] == [("Warning", "InvalidSpec")]


def test_a_name_that_is_taken_is_reported_and_never_adopted(api):
    api.kubectl("create", "configmap", "taken-1")
    api.apply(manifest("taken"))
    assert (
        "belongs to something else" in api.status_once("taken", lambda s: s.get("reason") == "PodRejected")["message"]
    )
    assert not api.children("jobs", "taken")
    api.kubectl("delete", "configmap", "taken-1")
    eventually(lambda: api.children("jobs", "taken"))


def test_a_deleted_attempt_is_followed_by_another(api):
    api.apply(manifest("deleted"))
    api.status_once("deleted", lambda status: status.get("attempts", [{}])[0].get("podsSeen"))
    api.kubectl("delete", "job", "deleted-1")
    assert (
        api.status_once("deleted", lambda status: status["attempt"] == 2)["attempts"][0]["failure"]["reason"]
        == "Evicted"
    )


def test_the_operator_cannot_read_secrets(api):
    asked = api.kubectl("auth", "can-i", "get", "secrets", "--as=system:serviceaccount:qlorajob:qlorajob", check=False)
    assert asked.stdout.strip() == "no"


def test_a_job_past_its_time_limit_fails_and_is_cleaned_up(api):
    api.apply(manifest("late", activeDeadlineSeconds=3, ttlSecondsAfterFinished=1))
    assert api.finished("late")["reason"] == "DeadlineExceeded"
    eventually(lambda: not api.children(CHILDREN, "late"))


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_applying_a_manifest_again_changes_nothing(api, flags):
    job = manifest(f"again-{len(flags)}", suspend=True, training={"learningRate": 2e-4})
    api.apply(job, flags=flags)
    api.kubectl("wait", "--for=condition=Suspended", f"qlj/{job['metadata']['name']}")
    before = api.get("qlj", job["metadata"]["name"])
    api.apply(job, flags=flags)
    assert api.get("qlj", job["metadata"]["name"]) == before


def test_the_commands_use_the_contexts_namespace_and_explain_a_job(api, tmp_path):
    api.kubectl("create", "namespace", "team")
    (kubeconfig := tmp_path / "config").write_text((api.state / "admin.conf").read_text())
    api.kubectl(
        "config",
        "--kubeconfig",
        kubeconfig,
        "set-context",
        "team",
        "--cluster=embedded",
        "--user=embedded",
        "--namespace=team",
    )
    there = ("--kubeconfig", kubeconfig, "--context", "team")
    assert api.cli("submit", "-", *there, stdin=api.cli("init", "mine").stdout).stdout == "qlorajob/mine applied\n"
    api.status_once("mine", lambda status: status.get("reason"), "team")
    api.cli("suspend", "mine", *there)
    api.status_once("mine", lambda status: status["phase"] == "Suspended", "team")
    api.cli("resume", "qlj/mine", "-n", "team")
    api.status_once("mine", lambda status: status["attempt"] == 2, "team")
    assert re.search(r"Attempt 1 \(.*\): Suspended\nAttempt 2", api.cli("explain", "mine", *there).stdout)
    absent = api.cli("watch", "mine", check=False)
    assert (absent.returncode, absent.stderr) == (2, 'qlorajob: qlorajobs.qlorajob.dev "mine" not found\n')


def link(name, after=None, **spec):
    return manifest(
        name, model={"adapter": after and f"pvc://demo/{after}"}, output={"uri": f"pvc://demo/{name}"}, **spec
    )


def once(api, name, **fields):
    return eventually(lambda: (status := api.status(name)).items() >= fields.items() and status, 30, 0.1)


def finish(api, name, **status):
    """No pod runs here, so a suspended job is given its final status."""
    once(api, name, phase="Suspended")
    api.kubectl("patch", "qlj", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


def test_a_job_waits_without_pods_outlasts_a_deletion_and_starts_when_the_other_succeeds(api):
    api.apply(link("second", "first/adapter"), link("first", suspend=True))
    assert "the job first" in once(api, "second", phase="Pending", reason="WaitingForAdapter")["message"]
    api.kubectl("delete", "qlj", "first")
    eventually(lambda: "was deleted" in api.status("second")["message"], 30, 0.1)
    assert not api.children("configmaps,services,jobs,pods", "second")
    api.apply(link("first", suspend=True))
    eventually(lambda: "is suspended" in api.status("second")["message"], 30, 0.1)
    finish(api, "first", phase="Succeeded")
    assert "waitingFor" not in once(api, "second", attempt=1)
    api.kubectl("delete", "qlj", "first", "second")


@pytest.mark.long
def test_submit_applies_and_watches_in_the_chains_order_and_a_failure_goes_down_it(api, tmp_path):
    (file := tmp_path / "jobs.yaml").write_text(
        "\n---\n".join(map(json.dumps, [link("next", "early"), link("early", suspend=True)]))
    )
    command = [api.state / "run", QLORAJOB, "submit", file, "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as submit:
        try:
            assert [submit.stdout.readline() for _ in range(2)] == [
                "qlorajob/early applied\n",
                "qlorajob/next applied\n",
            ]
            once(api, "next", reason="WaitingForAdapter")
            finish(
                api, "early", phase="Failed", failure={"reason": "DiskFull", "message": "It is full.", "fix": "Free."}
            )
            early, next = submit.communicate(timeout=30)[0].split("== next ==")
        finally:
            submit.kill()
    assert (submit.returncode, "Reason:   DiskFull" in early, "Reason:   UpstreamFailed" in next) == (1, True, True)
    assert "The job early has failed with DiskFull" in next
    api.kubectl("delete", "qlj", "early", "next")
