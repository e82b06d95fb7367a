"""Runs attempts of the trainer in the test's own process, as its only rank."""

import contextlib
import itertools

import pytest
from accelerate.state import AcceleratorState

from qlorajob.api.plan import Owner
from qlorajob_supervisor.protocol import channel
from qlorajob_trainer import main
from qlorajob_trainer.export import results
from qlorajob_trainer.preflight import setup as preflight
from qlorajob_trainer.progress import ProgressMeter
from tests.support import in_process, jobs

SHORT = {"training": {"epochs": None, "maxSteps": 2, "batchSize": 4, "microBatchSize": 4, "checkpointEverySteps": 1}}
ONE_CLOUD_QUICKLY = pytest.mark.parametrize(
    "bucket", ["gs", *(pytest.param(each, marks=pytest.mark.long) for each in ("s3", "az"))], indirect=True
)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def attempt(plan_for, tmp_path, monkeypatch):
    """Each call is an attempt on tmp_path/out, and returns its `Setup`. It ends after `until`."""
    numbers = itertools.count(1)

    def run(until="export", job="1", **spec):
        AcceleratorState._reset_state()
        (state := tmp_path / f"state-{(number := next(numbers))}").mkdir()
        monkeypatch.setenv(channel.STATE_VARIABLE, str(state))
        plan = plan_for(**SHORT | jobs.merged({"output": {"uri": f"file://{tmp_path}/out"}}, spec))
        setup = preflight.check(plan.model_copy(update={"owner": Owner(name="job", uid=job, attempt=number)}))
        with contextlib.closing(preflight.claim_output(setup)) as output:
            if until != "claim":
                report = output.finished_report() or main.train(setup, output, ProgressMeter(setup.total_steps))
            if until == "export":
                results.export(setup, output, report)
        return setup

    with in_process.lone_rank() as group:
        monkeypatch.setattr(preflight, "join", lambda _: group)
        yield run
