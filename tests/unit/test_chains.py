"""Jobs that start from what other jobs write, in front of the operator's cache and `decide`."""

import itertools
from datetime import timedelta

import pytest

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Failure, Phase, Status
from qlorajob.controller.cache import Cache
from qlorajob.lifecycle import events, outcomes
from qlorajob.lifecycle.conditions import with_phase
from qlorajob.lifecycle.decide import decide
from qlorajob.lifecycle.model import Observed, StartAttempt
from qlorajob.lifecycle.upstream import GRACE
from qlorajob.planning import chains
from tests.support import argocd
from tests.support.jobs import manifest
from tests.support.lifecycle import START, Job, progress, running

MINIO = {"endpoint": "https://minio.example"}


class Operator:
    """The operator's loop without a cluster. A job is looked at only when the cache or its own timer asks for it."""

    def __init__(self):
        self.cache, self.now, self.uids = Cache(), START, {}
        self.due, self.timers, self.events, self.started = set(), {}, [], []
        self._numbers = itertools.count()

    def apply(self, name, adapter=None, namespace="ml", created=None, **spec):
        spec.setdefault("output", {"uri": f"pvc://c/{name}"})
        job = manifest(name, **spec | {"model": spec.get("model", {}) | {"adapter": adapter}})
        self.uids[name] = f"uid-{next(self._numbers)}"
        stamp = (created or self.now).isoformat()
        job["metadata"] |= {"uid": self.uids[name], "namespace": namespace, "creationTimestamp": stamp}
        self.store(job)

    def store(self, job):
        self.due |= self.cache.keep(job)
        self.settle()

    def edit(self, name, **spec):
        self.store(self.job(name) | {"spec": self.job(name)["spec"] | spec})

    def delete(self, name):
        self.due |= self.cache.forget(self.uids[name])
        self.settle()

    def succeed(self, name):
        self.wait(1)
        self.store(self.job(name) | {"status": with_phase(self[name], Phase.SUCCEEDED, "Done.", self.now).to_wire()})

    def fail(self, name, reason="DatasetInvalid"):
        self.wait(1)
        failure = Failure(reason=reason, message="Row 3 is empty.", fix="Mend it.")
        self.store(self.job(name) | {"status": outcomes.fail(self[name], failure, self.now).to_wire()})

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        self.due |= {uid for uid, time in self.timers.items() if time <= self.now}
        self.settle()

    def restart(self):
        jobs, self.cache, self.timers = self.cache.jobs, Cache(), {}
        for job in reversed(jobs.values()):
            self.due |= self.cache.keep(job)
        self.settle()

    def settle(self):
        while self.due:
            self.due.remove(uid := min(self.due))
            job = self.cache.jobs.get(uid)
            if job is None or (status := Status.model_validate(job.get("status", {}))).attempts:
                continue
            decision = decide(job, status, Observed(needs=self.cache.chains.needs(uid)), ClusterDefaults(), self.now)
            name = job["metadata"]["name"]
            self.started += [name] * (StartAttempt(1) in decision.actions)
            self.events += [(name, each.reason, each.is_warning) for each in events.between(status, decision.status)]
            self.timers.pop(uid, None)
            if decision.wake_after:
                self.timers[uid] = self.now + decision.wake_after
            if decision.status != status:
                self.due |= self.cache.keep(job | {"status": decision.status.to_wire()})

    def job(self, name):
        return self.cache.jobs[self.uids[name]]

    def __getitem__(self, name):
        return Status.model_validate(self.job(name).get("status", {}))

    def awaited_by(self, name):
        status = self[name]
        assert bool(status.waiting_for) == (status.reason == "WaitingForAdapter")
        return [each.name for each in status.waiting_for or ()]


@pytest.fixture
def operator():
    return Operator()


@pytest.fixture
def waiting(operator):
    operator.apply("sft")
    operator.apply("dpo", "pvc://c/sft/adapter")
    operator.wait(60)
    return operator


@pytest.mark.parametrize(
    ("output", "model", "waits"),
    [
        ({"uri": "pvc://c/sft"}, {"adapter": "pvc://c/sft"}, True),
        ({"uri": "pvc://c//sft/"}, {"adapter": "pvc://c/./sft//adapter/"}, True),
        ({"uri": "pvc://c/sft"}, {"adapter": "pvc://c/sft/checkpoints/step-100"}, True),
        ({"uri": "pvc://c/sft"}, {"adapter": "pvc://c/sft2/adapter"}, False),
        ({"uri": "pvc://c/sft"}, {"adapter": "pvc://d/sft/adapter"}, False),
        ({"uri": "pvc://c/sft/run"}, {"adapter": "pvc://c/sft"}, False),
        ({"uri": "file:///runs/sft"}, {"adapter": "file:///runs/other/../sft/adapter"}, True),
        ({"uri": "s3://runs/sft"}, {"adapter": "gs://runs/sft/adapter"}, False),
        ({"uri": "s3://runs/sft", "s3": MINIO}, {"adapter": "s3://runs/sft/adapter"}, False),
        (
            {"uri": "s3://runs", "s3": MINIO},
            {"adapter": "s3://runs", "s3": {"endpoint": "https://MINIO.example/"}},
            True,
        ),
        (
            {"uri": "s3://runs", "s3": {"endpoint": "https://s3.eu-west-1.amazonaws.com"}},
            {"adapter": "s3://runs"},
            True,
        ),
        (
            {"uri": "az://runs", "azure": {"account": "one"}},
            {"adapter": "az://runs", "azure": {"account": "two"}},
            False,
        ),
        (
            {"uri": "az://runs", "azure": {"account": "one"}},
            {"adapter": "az://runs", "azure": {"credentialsSecret": "names-the-account"}},
            True,
        ),
        ({"publish": [{"uri": "hf://Acme/bot"}]}, {"adapter": "acme/bot@main"}, True),
        ({"publish": [{"uri": "hf://acme/bot@lora"}]}, {"adapter": "hf://acme/bot"}, False),
        ({"publish": [{"uri": "gs://copies/bot"}]}, {"adapter": "gs://copies/bot/adapter"}, True),
        ({"uri": "pvc://c/sft", "merge": True}, {"uri": "pvc://c/sft/merged/"}, True),
        ({"uri": "pvc://c"}, {"uri": "pvc://c/models/base"}, False),
    ],
)
def test_a_job_waits_only_for_the_place_that_it_names(operator, output, model, waits):
    operator.apply("sft", output=output)
    operator.apply("dpo", model.get("adapter"), model=model, output={"uri": "pvc://other/dpo"})
    operator.wait(GRACE.seconds)
    assert (operator.awaited_by("dpo"), operator.started) == ((["sft"], ["sft"]) if waits else ([], ["sft", "dpo"]))


def test_a_job_in_another_namespace_is_not_waited_for(operator):
    operator.apply("sft", namespace="other")
    operator.apply("dpo", "pvc://c/sft/adapter")
    operator.wait(GRACE.seconds)
    assert operator.started == ["sft", "dpo"]


def test_the_wait_uses_no_attempt_and_no_time_and_ends_with_the_others_success(operator):
    operator.apply("sft")
    operator.apply("dpo", "pvc://c/sft/adapter", activeDeadlineSeconds=5, failurePolicy={"startTimeoutSeconds": 5})
    operator.wait(86_400)
    operator.restart()
    status = operator["dpo"]
    assert (status.phase, status.reason, status.attempts, operator.timers) == ("Pending", "WaitingForAdapter", [], {})
    assert "for the job sft to write pvc://c/sft/adapter" in status.message
    operator.succeed("sft")
    status = operator["dpo"]
    assert (status.attempts[0].start_time, status.reason, status.waiting_for) == (operator.now, None, None)
    assert [event[1:] for event in operator.events if event[0] == "dpo"] == [
        ("WaitingForAdapter", False),
        ("AttemptStarted", False),
    ]


def test_a_job_that_is_seen_first_still_waits(operator):
    operator.apply("dpo", "pvc://c/sft")
    operator.wait(GRACE.seconds - 1)
    operator.apply("sft")
    operator.wait(60)
    assert (operator.awaited_by("dpo"), operator.started) == (["sft"], ["sft"])


def test_the_grace_ends_on_time_though_the_api_servers_clock_is_ahead(operator):
    operator.apply("dpo", "hf://acme/lora", created=START + timedelta(hours=1))
    assert (operator["dpo"].phase, operator.started) == ("Pending", [])
    operator.wait(GRACE.seconds)
    assert operator.started == ["dpo"]


def test_a_chain_of_three_runs_in_turn(waiting):
    waiting.apply("kto", "pvc://c/dpo/adapter")
    waiting.succeed("sft")
    assert (waiting.started, waiting.awaited_by("kto")) == (["sft", "dpo"], ["dpo"])
    waiting.succeed("dpo")
    assert waiting.started == ["sft", "dpo", "kto"]


def test_a_failure_goes_down_the_chain_with_its_reason(waiting):
    waiting.apply("kto", "pvc://c/dpo/adapter")
    waiting.fail("sft")
    dpo, kto = waiting["dpo"], waiting["kto"]
    assert (dpo.phase, dpo.reason, dpo.waiting_for, kto.reason) == ("Failed", "UpstreamFailed", None, "UpstreamFailed")
    assert dpo.message.startswith("The job sft has failed with DatasetInvalid")
    assert dpo.failure.evidence == ["sft: Row 3 is empty."]
    assert ("job sft has failed" in kto.failure.evidence[0], waiting.started) == (True, ["sft"])


def test_an_invalid_job_fails_those_that_start_from_it(operator):
    operator.apply("sft", training={"batchSize": 1}, distributed={"pods": 2})
    operator.apply("dpo", "pvc://c/sft/adapter")
    operator.wait(GRACE.seconds)
    assert "sft has failed with InvalidSpec" in operator["dpo"].failure.message


def test_a_failed_jobs_successor_counts_though_it_is_applied_a_moment_later(operator):
    operator.apply("sft")
    operator.fail("sft")
    operator.apply("dpo", "pvc://c/sft/adapter")
    operator.apply("again", output={"uri": "pvc://c/sft"})
    operator.wait(60)
    assert operator.awaited_by("dpo") == ["again"]
    operator.succeed("again")
    assert operator.started[-1] == "dpo"


def test_a_second_writer_that_is_turned_away_does_not_fail_the_chain(waiting):
    waiting.apply("rival", output={"uri": "pvc://c/sft"})
    waiting.fail("rival", "OutputConflict")
    assert waiting.awaited_by("dpo") == ["sft"]
    waiting.succeed("sft")
    assert waiting.started[-1] == "dpo"


def test_of_nested_outputs_the_innermost_counts(waiting):
    waiting.apply("outer", output={"uri": "pvc://c"})
    waiting.succeed("sft")
    assert waiting.started[-1] == "dpo"


def test_a_job_waits_for_both_its_model_and_its_adapter(operator):
    operator.apply("base")
    operator.apply("sft")
    operator.apply("dpo", "pvc://c/sft/adapter", model={"uri": "pvc://c/base/merged"})
    assert operator.awaited_by("dpo") == ["base", "sft"]
    operator.succeed("sft")
    operator.delete("sft")
    assert operator.awaited_by("dpo") == ["base"]
    operator.succeed("base")
    assert operator.started[-1] == "dpo"


def test_the_message_says_when_the_other_job_is_suspended(waiting):
    waiting.edit("sft", suspend=True)
    assert waiting["dpo"].message.endswith("That job is suspended.")


def test_after_a_deletion_only_a_new_job_ends_the_wait(operator):
    operator.apply("stale", output={"uri": "pvc://c/sft"})
    operator.succeed("stale")
    operator.wait(60)
    operator.apply("sft")
    operator.apply("dpo", "pvc://c/sft/adapter")
    operator.delete("sft")
    operator.wait(3600)
    operator.restart()
    assert (operator["dpo"].message.startswith("The job sft was deleted"), operator["dpo"].attempts) == (True, [])
    assert operator.events[-1] == ("dpo", "WaitingForAdapter", True)
    assert argocd.health(operator.job("dpo") | {"metadata": {"generation": 1}}) == "Progressing"
    operator.apply("sft")
    assert "deleted" not in operator["dpo"].message
    operator.succeed("sft")
    assert operator.started[-1] == "dpo"


def test_a_job_that_is_being_deleted_counts_as_deleted(waiting):
    job = waiting.job("sft")
    waiting.store(job | {"metadata": job["metadata"] | {"deletionTimestamp": START.isoformat()}})
    assert waiting["dpo"].waiting_for[0].deleted


def test_a_suspended_job_notes_the_success_and_is_not_failed(waiting):
    waiting.edit("dpo", suspend=True)
    waiting.fail("sft")
    assert waiting["dpo"].phase == "Suspended"
    waiting.delete("sft")
    waiting.apply("sft")
    waiting.succeed("sft")
    waiting.delete("sft")
    waiting.edit("dpo", suspend=False)
    assert waiting.started[-1] == "dpo"


def test_a_job_that_has_begun_never_waits_or_fails_for_the_other_again():
    job = Job(model={"adapter": "pvc://c/sft/adapter"})
    job.see(running(0, progress(1)), running(1))
    job.edit(suspend=True)
    job.see(gang=None)
    job.see(gang=None)
    job.edit(suspend=False)
    failed = chains.Link("uid", "sft", "ml", {}, [], outcome="Failed", failure=("DiskFull", "The disk is full."))
    observed = Observed(needs=[chains.Need(chains.ADAPTER, [failed])])
    decision = decide(job.manifest, job.status, observed, job.defaults, job.now + timedelta(hours=1))
    assert decision.actions == [StartAttempt(2)]


def test_a_cycle_fails_each_of_its_jobs(operator):
    for name, source in (("a", "c"), ("b", "a"), ("c", "b")):
        operator.apply(name, f"pvc://c/{source}/adapter")
    operator.wait(GRACE.seconds)
    assert sorted(operator[name].reason for name in "abc") == ["InvalidSpec", "UpstreamFailed", "UpstreamFailed"]
    assert "a waits for c, which waits for b, which waits for a" in operator["a"].message
    assert operator.started == []


def test_a_waiting_job_holds_up_no_sync(waiting):
    conditions = {each.type: each.status for each in waiting["dpo"].conditions}
    assert (conditions["Waiting"], conditions["Reconciling"], conditions.get("Ready")) == ("True", "False", None)
    assert argocd.health(waiting.job("dpo") | {"metadata": {"generation": 1}}) == "Healthy"


def test_a_change_concerns_only_the_jobs_that_read_the_output_and_progress_concerns_none():
    cache, jobs = Cache(), {}
    for number in range(1000):
        model = {"adapter": f"pvc://c/{number - 1}/adapter" if number % 2 else None}
        jobs[number] = manifest(str(number), model=model, output={"uri": f"pvc://c/{number}"})
        jobs[number]["metadata"]["uid"] = str(number)
        assert cache.keep(jobs[number]) == {str(number)}
    assert cache.keep(jobs[10] | {"status": {"phase": "Running", "progress": {"step": 5}}}) == {"10"}
    assert cache.keep(jobs[10] | {"status": {"phase": "Succeeded"}}) == {"10", "11"}
    assert cache.forget("20") == {"20", "21"}
    for uid in cache.uids():
        cache.forget(uid)
    assert vars(cache) == vars(Cache())
