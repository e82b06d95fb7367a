"""An output on a volume that lacks some of a disk's operations, and jobs that are killed on every kind of storage."""

import json
import shutil
import uuid
from types import SimpleNamespace

import pytest

from qlorajob.api.plan import Owner, Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.claim import Claim
from qlorajob_trainer.storage.output import open_store
from tests.support import jobs, mounts

LONG = pytest.mark.long


@pytest.fixture
def kill_and_resume(training, one_process, tmp_path):
    """Run a job whose rank is killed after step 5, and then again. `read` gets a file of its output."""

    def run(output, read):
        shutil.copy(jobs.FAULTS.with_name("sabotage.py"), tmp_path / "sitecustomize.py")
        settings = {"checkpointEverySteps": 2, "keepCheckpoints": 1, "reportTo": ["tensorboard"]}
        job = jobs.merged(training(tmp_path, training=settings), {"spec": {"output": output | {"merge": True}}})
        variables = [{"name": "PYTHONPATH", "value": str(tmp_path)}, {"name": "SABOTAGE", "value": "kill_rank 5"}]
        retried = {"pod": {"env": variables}, "failurePolicy": {"maxRetries": 1}}
        status = jobs.run(jobs.merged(job, {"spec": retried}), tmp_path)
        killed, resumed = status["attempts"]
        assert (status["phase"], "failure" in killed, resumed["fromStep"] in (2, 4)) == ("Succeeded", True, True)
        report = json.loads(read("report.json"))
        assert report["losses"] == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-5)
        assert report["exportChecks"]["mergedLoss"] > 0
        assert json.loads(read("merged/config.json"))["model_type"] == "llama"

    return run


def assert_tidy(output):
    assert [path.name for path in (output / "checkpoints").iterdir()] == ["step-6"]
    assert [*output.glob(".probe*"), *output.glob(".staging/*")] == []
    assert any(b"train/loss" in path.read_bytes() for path in (output / "tensorboard").iterdir())


@pytest.mark.parametrize("kind", [pytest.param("cifs", marks=LONG), pytest.param("gcsfuse", marks=LONG), "mountpoint"])
def test_a_killed_job_resumes_exactly_on_a_volume_that_lacks_operations(kind, kill_and_resume, tmp_path):
    with mounts.stand_in(tmp_path, *mounts.KINDS[kind]) as mount:
        kill_and_resume({"uri": f"file://{mount}/out"}, lambda name: (mount / "out" / name).read_bytes())
        assert_tidy(mount / "out")


@LONG
def test_a_killed_job_resumes_exactly_on_a_bucket_that_s3fs_has_mounted(kill_and_resume, s3_bucket, tmp_path):
    with mounts.s3fs(tmp_path, s3_bucket.url) as mount:
        output = mount / s3_bucket.prefix / "out"
        kill_and_resume({"uri": f"file://{output}"}, lambda name: s3_bucket.read(f"out/{name}"))
        assert_tidy(output)


@LONG
def test_a_killed_job_resumes_exactly_in_a_bucket(kill_and_resume, bucket):
    kill_and_resume(bucket.section("out"), lambda name: bucket.read(f"out/{name}"))
    assert {name.partition("/")[0] for name in bucket.names("out/checkpoints")} == {"step-6"}


@pytest.mark.parametrize(
    ("lacks", "words"), [("delete", "cannot delete a file .* allow-delete"), ("write", "cannot create a folder .* uid")]
)
def test_an_operation_that_a_volume_must_have_is_named_with_its_fix(tmp_path, lacks, words):
    with mounts.stand_in(tmp_path, *mounts.KINDS["mountpoint"], lacks) as mount:
        with pytest.raises(Diagnosed, match=words) as raised:
            open_store(Place(scheme="file", path=f"{mount}/out"), tmp_path)
        assert raised.value.reason == "PermissionDenied"


def test_a_merged_model_that_the_pods_disk_cannot_hold_is_refused_before_training(tmp_path, monkeypatch):
    import torch

    from qlorajob_trainer.export import results

    monkeypatch.setattr(results.merge, "Merge", lambda *_: None)
    loader = SimpleNamespace(stored=SimpleNamespace(skeleton=torch.nn.Linear(2**25, 2**25, device="meta")))
    facts = {
        "plan": SimpleNamespace(merge=True, formats=[]),
        "group": SimpleNamespace(is_leader=True),
        "scratch": tmp_path,
    }
    results.require_possible(SimpleNamespace(store=SimpleNamespace(writable_root=tmp_path), **facts), loader, None)
    with pytest.raises(Diagnosed, match=r"the merged model needs at least 2,147,483,712\.0 MiB of the pod's disk"):
        results.require_possible(SimpleNamespace(store=SimpleNamespace(writable_root=None), **facts), loader, None)


def test_an_epoch_stays_taken_while_its_file_is_being_replaced(tmp_path):
    store = open_store(Place(scheme="file", path=str(tmp_path / "out")), tmp_path)
    first = Claim(store, Owner(name="job", uid=(uid := uuid.uuid4().hex), attempt=1))
    first.release()
    store.remove(first.key)
    first.check()
    second = Claim(store, Owner(name="job", uid=uid, attempt=2), beat_seconds=0.01)
    second.release()
    assert (first.epoch, second.epoch) == (1, 2)
