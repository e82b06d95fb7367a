"""A checkpoint is committed while the training goes on. The server decides when each upload ends."""

import signal
import threading
from types import SimpleNamespace

import pytest

from qlorajob.api.plan import Owner
from qlorajob_trainer.storage.documents import TrainingIdentity
from qlorajob_trainer.storage.output import OutputWriter, open_store
from tests.support import jobs
from tests.support.cluster import eventually


class HeldUpload:
    """Holds the upload of a step's weights until `release` is set, and notes which steps' uploads have begun."""

    def __init__(self, step):
        self.step, self.steps, self.release, self.answer = step, set(), threading.Event(), None

    def __call__(self, request):
        if request.command == "PUT" and request.key.endswith("optimizer.pt"):
            self.steps.add(step := int(request.key.split("/")[-2].removeprefix("step-")))
            if step == self.step:
                self.release.wait(120)
                return self.answer
        return None


@pytest.fixture
def start(training, gs_bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "events"))

    def start(**settings):
        job = training(tmp_path, training={"reportTo": ["tensorboard"], **settings})
        return jobs.start(jobs.merged(job, {"spec": {"output": gs_bucket.section("out")}}), tmp_path)

    return start


def steps_logged(folder):
    return sum(path.read_bytes().count(b"train/loss") for path in (folder / "events").glob("*"))


def test_steps_go_on_during_an_upload_and_a_stop_waits_for_it(start, gcs_server, gs_bucket, tmp_path):
    gcs_server.before = upload = HeldUpload(3)
    process = start(checkpointEverySteps=3, epochs=None, maxSteps=300, batchSize=8)
    try:
        eventually(lambda: upload.steps and steps_logged(tmp_path) > 3, pause=0.1)
        process.send_signal(signal.SIGTERM)
        assert (upload.steps, "step-3/checkpoint.json" in gs_bucket.names("out/checkpoints")) == ({3}, False)
    finally:
        upload.release.set()
    status = jobs.finish(process)
    (attempt,) = status["attempts"]
    assert (status["failure"]["reason"], attempt["checkpointStep"]) == ("Terminated", attempt["lastStep"])
    assert f"step-{attempt['lastStep']}/checkpoint.json" in gs_bucket.names("out/checkpoints")


@pytest.mark.long
@pytest.mark.parametrize("step", [4, 6])
def test_a_failed_upload_fails_the_job_and_its_step_is_not_reported(start, gcs_server, gs_bucket, step):
    gcs_server.before = upload = HeldUpload(step)
    upload.answer = 403, "AccessDenied"
    upload.release.set()
    status = jobs.finish(start(checkpointEverySteps=2))
    assert (status["failure"]["reason"], status["attempts"][0]["checkpointStep"]) == ("PermissionDenied", step - 2)
    assert not [name for name in gs_bucket.names("out") if name.startswith("adapter/")]


def test_a_commit_reports_itself_and_the_next_save_waits_for_it(gcs_server, gs_bucket, tmp_path, monkeypatch):
    from qlorajob_trainer.checkpoint import checkpointer
    from qlorajob_trainer.progress import History

    monkeypatch.setattr(checkpointer.adapter, "save", lambda *_: None)
    gcs_server.before = upload = HeldUpload(1)
    store, owner = open_store(gs_bucket.place("out"), tmp_path), Owner(name="job", uid="1", attempt=1)
    output, committed = OutputWriter(store, owner, TrainingIdentity(fingerprint={})), []
    alone = SimpleNamespace(share_folder=lambda folder, _: folder, barrier=lambda: None)
    saver = checkpointer.Checkpointer(output, alone, 2, tmp_path)
    saver.load_into(None)

    def save(step):
        saver.save(SimpleNamespace(weights={}), History(losses=[1.0] * step), lambda: committed.append(step))

    try:
        save(1)
        eventually(lambda: upload.steps, pause=0.01)
        (second := threading.Thread(target=save, args=[2])).start()
        second.join(0.2)
        assert (second.is_alive(), committed) == (True, [])
        upload.release.set()
        eventually(lambda: committed == [1, 2], pause=0.01)  # with no further call from the training
    finally:
        upload.release.set()
        saver.close()
        output.close()
