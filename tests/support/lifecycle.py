"""A job in front of `decide`, and pods to show it."""

import dataclasses
from datetime import UTC, datetime, timedelta

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Status
from qlorajob.diagnosis.kubelet import Note
from qlorajob.diagnosis.pods import Pod
from qlorajob.lifecycle.decide import decide
from qlorajob.lifecycle.launching import cluster_objects
from qlorajob.lifecycle.model import Gang, Observed
from qlorajob.planning.validation import validate
from tests.support import logs
from tests.support.jobs import manifest, merged

START = datetime(2026, 1, 1, tzinfo=UTC)
SEGFAULT = logs.launcher_summary(1, code=-11)
COMPLETE = [logs.record("complete", evalLossBefore=3.0, evalLossAfter=1.0)]


class Job:
    """A two-pod job whose first attempt has been launched."""

    def __init__(self, **spec):
        self.manifest, self.status, self.now = manifest(**merged({"distributed": {"pods": 2}}, spec)), Status(), START
        self.defaults = ClusterDefaults()
        self.first = self.see(gang=None)

    def see(self, *pods, after=1, gang=Gang(), warnings=(), kept=(), placeholders=None):  # noqa: B008
        self.now += timedelta(seconds=after)
        observed = Observed(gang, list(pods), list(warnings), list(kept), placeholders)
        decision = decide(self.manifest, self.status, observed, self.defaults, self.now)
        self.status = decision.status
        return decision.actions

    def fail_and_wait(self, lines):
        pods = [ended(0, logs.crashed(logs.PEER_LOST)), ended(1, lines)]
        self.see(*pods)
        return self.see(*pods, after=600)

    def edit(self, **spec):
        self.manifest["spec"] = merged(self.manifest["spec"], spec)

    @property
    def objects(self):
        """Those of the current attempt, by kind."""
        made = cluster_objects(validate(self.manifest, self.status), self.status.attempt, self.defaults)
        return {item["kind"]: item for item in made}

    @property
    def pod_spec(self):
        return self.objects["Job"]["spec"]["template"]["spec"]

    @property
    def conditions(self):
        return {condition.type for condition in self.status.conditions if condition.status == "True"}


def running(index, lines=(), **fields):
    return Pod(f"pod{index}", index, phase="Running", started=True, log=logs.read(lines), **fields)


def unplaced(index, message="0/2 nodes are available: 2 Insufficient nvidia.com/gpu."):
    return Pod(f"pod{index}", index, waiting=Note("Unschedulable", message))


def ended(index, lines=(), code=1, **fields):
    pod = running(index, lines, exit_code=code, ended_at=START, **fields)
    return dataclasses.replace(pod, phase="Failed" if code else "Succeeded")


def progress(step, **fields):
    return [logs.record("progress", step=step, totalSteps=9, loss=1.5, **fields)]


def idle(rank, seconds, waiting, **fields):
    stack = [{"file": "/code/train.py", "line": 10 + rank, "function": "main", "code": "work()"}]
    return logs.record(
        "idle",
        seconds=seconds,
        **fields,
        ranks=[{"rank": rank, "steps": 3, "ended": False, "waiting": waiting, "stack": stack}],
    )
