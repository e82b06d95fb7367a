"""`decide` against a model of a cluster, under any order of events, crashes between its writes included."""

import dataclasses
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Phase, Status
from qlorajob.lifecycle.decide import decide
from qlorajob.lifecycle.model import (
    AbortPod,
    DeleteAttempt,
    DeletePod,
    ExpirePod,
    Gang,
    HoldRoom,
    Observed,
    ReleaseRoom,
    StartAttempt,
    StopCreatingPods,
    StopPod,
)
from qlorajob_supervisor.protocol.records import CompleteRecord
from tests.support import logs
from tests.support.jobs import manifest
from tests.support.lifecycle import COMPLETE, SEGFAULT, START, progress, running, unplaced

ENDINGS = {
    "complete": (0, logs.read(COMPLETE)),
    "exit 0 without a result": (0, logs.read([])),
    "crash": (1, logs.read(SEGFAULT)),
    "out of memory": (1, logs.read(progress(1) + logs.crashed(logs.OUT_OF_MEMORY))),
    "set-up error": (1, logs.read(logs.crashed("ModuleNotFoundError: No module named 'peft'"))),
}
TRAINING = logs.read(progress(2, fromStep=1))
TOO_MANY = 64
INDEXES = st.sampled_from([0, 1, 2])


class Cluster(RuleBasedStateMachine):
    @initialize(
        in_queue=st.booleans(),
        max_retries=st.integers(0, 2),
        limit=st.sampled_from([None, 900]),
        fewest=st.sampled_from([None, 1]),
        room=st.integers(1, 3),
    )
    def apply(self, in_queue, max_retries, limit, fewest, room):
        policy, distributed = {"maxRetries": max_retries}, {"pods": 2, "minPods": fewest}
        self.job = manifest(distributed=distributed, failurePolicy=policy, activeDeadlineSeconds=limit)
        self.room, self.placeholders = room, None
        self.status, self.now, self.in_queue = Status(), START, in_queue
        self.gang, self.pods, self.launched = None, {}, 0

    def change(self, index, **fields):
        if index in self.pods and self.pods[index].alive:
            self.pods[index] = dataclasses.replace(self.pods[index], **fields)

    @rule(admit=st.booleans())
    def kueue_acts(self, admit):
        if self.gang and self.in_queue:
            if not admit:  # the Job deletes its running pods, and counts none of them as failed
                self.pods = {index: pod for index, pod in self.pods.items() if not pod.alive}
            owes_pods = len({*self.pods, *self.gang.failed_indexes}) < self.gang.size
            self.gang = dataclasses.replace(self.gang, suspended=not admit, may_create_pods=owes_pods or not admit)

    @rule(room=st.integers(0, 3))
    def nodes_come_or_go(self, room):
        self.room = room

    @rule(start=st.lists(INDEXES), then_operator_acts=st.booleans())
    def pods_appear(self, start, then_operator_acts=False):
        if self.gang and self.gang.may_create_pods and not self.gang.suspended:
            self.gang = dataclasses.replace(self.gang, may_create_pods=False)
            owed = set(range(self.gang.size)) - self.gang.failed_indexes
            self.pods = {index: unplaced(index) for index in sorted(owed)} | self.pods
        for index in range(self.room):
            self.change(index, node=f"node{index}", waiting=None)
            if index in start:
                self.change(index, started=True, phase="Running", log=TRAINING)
        if self.placeholders == [] and self.room > len(self.pods):
            self.placeholders = [running(0, started_at=self.now)]
        if then_operator_acts:
            self.reconcile()

    @rule(indexes=st.lists(INDEXES, min_size=1), ending=st.sampled_from(list(ENDINGS)))
    def pods_end(self, indexes, ending):
        for index in (index for index in indexes if index in self.pods and self.pods[index].placed):
            self.end(index, *ENDINGS[ending])

    def end(self, index, code, log):
        self.change(
            index, started=True, exit_code=code, phase="Failed" if code else "Succeeded", log=log, ended_at=self.now
        )

    @rule(index=INDEXES, how=st.sampled_from(["evicted", "vanishes", "node lost"]))
    def pod_is_taken(self, index, how):
        if how == "vanishes" and self.pods.pop(index, None):
            self.gang = dataclasses.replace(self.gang, failed_indexes=self.gang.failed_indexes | {index})
        self.change(
            index,
            **({"deletion_deadline": self.now + timedelta(seconds=120)} if how == "evicted" else {"node_silent": True}),
        )

    @rule(suspend=st.booleans())
    def user_edits(self, suspend):
        self.job["spec"]["suspend"] = suspend

    @rule(pods=st.sampled_from([1, 2, 3, TOO_MANY]))
    def user_resizes(self, pods):
        self.job["spec"]["distributed"]["pods"] = pods

    @rule(
        seconds=st.sampled_from([0, 1, 10, 60, 400]),
        crash_after=st.sampled_from([None, None, 0, 1]),
        times=st.integers(1, 3),
    )
    def operator_acts(self, seconds, crash_after, times):
        for _ in range(times):
            self.now += timedelta(seconds=seconds)
            self.reconcile(crash_after)

    def reconcile(self, crash_after=None):
        before = self.status
        current = self.launched == before.attempt
        observed = Observed(self.gang, list(self.pods.values())) if current else Observed()
        observed = dataclasses.replace(observed, placeholders=self.placeholders)
        decision = decide(self.job, before, observed, ClusterDefaults(), self.now)
        self.status = Status.model_validate(decision.status.to_wire())
        assert self.status == decision.status, "the status does not survive being stored"
        self.check(before, self.status, decision)
        for action in decision.actions[:crash_after]:
            self.perform(action)

    def check(self, before, after, decision):
        true = {condition.type for condition in after.conditions if condition.status == "True"}
        asked = self.job["spec"]["distributed"]["pods"]
        assert not before.finished or after == before, "a verdict was changed"
        assert (after.attempt or 0) - (before.attempt or 0) in (0, 1)
        assert [a for a in before.attempts[-9:] if a.end_time and a not in after.attempts] == [], (
            "history was rewritten"
        )
        assert all(attempt.end_time for attempt in after.attempts[: None if after.finished else -1])
        assert (after.retries or 0) <= self.job["spec"]["failurePolicy"]["maxRetries"]
        assert ("Finished" in true, "Stalled" in true) == (after.finished, after.failure is not None)
        assert len(true & {"Ready", "Reconciling", "Stalled", "Suspended"}) == 1
        if after.phase is Phase.SUCCEEDED and not before.finished:
            assert [pod.exit_code for pod in self.pods.values()] == [0] * after.attempts[-1].pods
            assert any(CompleteRecord in pod.log.records for pod in self.pods.values()), "a false success"
        if after.attempt != before.attempt:
            assert not self.job["spec"].get("suspend")
            assert (self.job["spec"]["distributed"].get("minPods") or asked) <= after.pods <= asked < TOO_MANY
            assert not before.attempts or (before.attempts[-1].failure or after).reason != "DependencyMismatch"
        waits_for_someone = after.phase is Phase.SUSPENDED or after.rejected_edit
        assert decision.wake_after is not None or after.finished or waits_for_someone, "nothing will wake it"
        assert (decision.wake_after or timedelta()) >= timedelta(), "a busy loop"

    def perform(self, action):
        match action:
            case StartAttempt(attempt) if attempt != self.launched:
                assert all(pod.deletion_deadline for pod in self.pods.values() if pod.alive), "two attempts at once"
                assert not (self.gang and self.gang.may_create_pods), "the last attempt can still start pods"
                self.launched, self.pods = attempt, {}
                self.gang = Gang(
                    may_create_pods=True,
                    in_queue=self.in_queue,
                    suspended=self.in_queue,
                    size=self.status.attempts[-1].pods,
                )
            case AbortPod(pod):
                self.change(pod.index, abort_requested_at=self.now)
            case ExpirePod(pod) | StopPod(pod):
                self.change(pod.index, has_deadline=True)
            case DeletePod(pod):
                self.change(pod.index, deletion_deadline=self.now + timedelta(seconds=120))
            case StopCreatingPods():
                self.gang = dataclasses.replace(self.gang, may_create_pods=False)
            case DeleteAttempt():
                is_users_doing = self.job["spec"].get("suspend") or self.status.attempts[-1].stopped_for
                assert not self.gang.suspended or is_users_doing or self.status.finished, "Kueue was overruled"
                self.gang, self.pods = None, {}
            case HoldRoom():
                self.placeholders = []
            case ReleaseRoom():
                self.placeholders = None

    def teardown(self):
        """Once the cluster behaves, the job must end and free its GPUs."""
        if not hasattr(self, "job"):
            return
        self.user_edits(suspend=False)
        self.user_resizes(pods=2)
        self.nodes_come_or_go(room=3)
        for _ in range(12):
            self.kueue_acts(admit=True)
            self.pods_appear([0, 1, 2])
            self.pods_end([0, 1, 2], "complete")
            self.operator_acts(seconds=400, crash_after=None, times=1)
        assert self.status.finished, "a stuck job"
        assert not (self.gang and self.gang.may_create_pods)
        assert self.placeholders is None


TestInvariants = Cluster.TestCase
TestInvariants.settings = settings(max_examples=150, stateful_step_count=40)
