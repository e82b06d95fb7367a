"""An output's promises, on each kind of volume and in each cloud's bucket."""

import json
import uuid
from contextlib import nullcontext

import pytest

from qlorajob.api.locations import S3
from qlorajob.api.plan import Owner, Place
from qlorajob.api.uri import BUCKET_SCHEMES
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.claim import Claim
from qlorajob_trainer.storage.documents import TrainingIdentity
from qlorajob_trainer.storage.output import OutputWriter, open_store
from tests.support import mounts, s3

BEAT = 0.3


def in_s3(url, bucket=s3.BUCKET):
    return Place(scheme="s3", name=bucket, path=f"a b/{uuid.uuid4()}/", field="output", s3=S3(endpoint=url))


@pytest.fixture(params=["volume", "s3", "gs", "az", pytest.param("cifs", marks=pytest.mark.long), "mountpoint"])
def store(request, tmp_path):
    if (kind := request.param) in BUCKET_SCHEMES:
        yield open_store(request.getfixturevalue(f"{kind}_bucket").place("a b/"), tmp_path)
        return
    with mounts.stand_in(tmp_path, *mounts.KINDS[kind]) if kind != "volume" else nullcontext(tmp_path) as folder:
        yield open_store(Place(scheme="file", path=str(folder / "out")), tmp_path)


def owner(name="job", attempt=1):
    return Owner(name=name, uid=f"uid of {name}", attempt=attempt)


@pytest.fixture
def take(store):
    taken = []

    def take(seed=1, tensors=None, **who):
        identity = TrainingIdentity(fingerprint={"seed": seed}, model_tensors=tensors)
        taken.append(OutputWriter(store, owner(**who), identity))
        return taken[-1]

    yield take
    for output in taken:
        output.close()


def save(output, step):
    (output.stage(f"step {step}") / "weights").write_text(f"step {step}")
    output.commit_checkpoint(output.store.staging / f"step {step}", step, {}, keep=2)


def resumed_step(output):
    folder = output.newest_whole_checkpoint()
    return folder and json.loads((folder / "checkpoint.json").read_text())["step"]


def test_resume_takes_the_newest_whole_checkpoint_of_those_kept(take, store):
    output = take()
    store.write("checkpoints/step-7/weights", b"an upload that was cut")
    assert resumed_step(output) is None
    for step in (8, 9, 10):
        save(output, step)
    assert (sorted(store.children("checkpoints")), resumed_step(output)) == (["step-10", "step-9"], 10)
    store.write("checkpoints/step-10/weights", b"step 1O")
    assert resumed_step(output) == 9
    store.write("checkpoints/step-9/checkpoint.json", b"{")
    with pytest.raises(Diagnosed, match=r"every checkpoint .* is damaged"):
        output.newest_whole_checkpoint()


def test_an_output_belongs_to_a_training_once_it_holds_results(take):
    take(seed=1)
    output = take(seed=2)
    save(output, 1)
    with pytest.raises(Diagnosed, match="a different seed"):
        take(seed=1, name="stranger")
    save(output, 2)


def test_somebody_elses_adapter_is_not_overwritten(take, store):
    store.write("adapter/weights", b"theirs")
    with pytest.raises(Diagnosed, match="did not write"):
        take()


def test_an_earlier_attempt_that_lives_on_is_fenced_out(take):
    first, second = take(attempt=1), take(attempt=2)
    for write in (lambda: save(first, 5), lambda: first.commit_file("report.json", b""), lambda: take(attempt=1)):
        with pytest.raises(Diagnosed, match="attempt 2 of the job job has taken the output over"):
            write()
    save(second, 3)
    assert resumed_step(second) == 3


def test_an_attempt_that_is_overtaken_while_it_sends_a_checkpoint_does_not_commit_it(take, store, monkeypatch):
    first = take(attempt=1)
    check = first.claim.check

    def overtaken_once_weights_have_arrived():
        if store.read("checkpoints/step-5/weights") or any(store.children(".staging")):
            take(attempt=2)
        check()

    monkeypatch.setattr(first.claim, "check", overtaken_once_weights_have_arrived)
    with pytest.raises(Diagnosed, match="has taken the output over"):
        save(first, 5)
    assert resumed_step(take(attempt=3)) is None


def test_a_manifest_that_a_kill_left_empty_is_no_checkpoint(take, store):
    output = take()
    store.write("checkpoints/step-1/checkpoint.json", b"")
    assert resumed_step(output) is None


def test_a_live_job_keeps_others_out_and_a_dead_one_does_not(store):
    first = Claim(store, owner("first"), BEAT)
    with pytest.raises(Diagnosed, match="the job first is running"):
        Claim(store, owner("second"), 10 * BEAT)
    as_if_killed = store.read(first.key)
    first.release()
    store.write(first.key, as_if_killed)
    second = Claim(store, owner("second"), BEAT / 10)
    second.release()
    assert second.epoch == first.epoch + 1


def test_only_one_of_two_writers_creates_a_key(store):
    assert [store.create("key", b"one"), store.create("key", b"two"), store.read("key")] == [True, False, b"one"]


def test_what_is_wrong_with_s3_is_named(s3_url, s3_keys, tmp_path, monkeypatch):
    monkeypatch.setenv("QLORAJOB_OUTPUT_AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Diagnosed, match=r"spec\.output\.s3\.credentialsSecret") as raised:
        open_store(in_s3(s3_url), tmp_path)
    assert raised.value.reason == "PermissionDenied"


def test_an_attempt_that_is_fenced_out_cannot_withdraw_the_report(take, store):
    first, second = take(attempt=1), take(attempt=2)
    second.commit_file("report.json", b"{}")
    with pytest.raises(Diagnosed, match="has taken the output over"):
        first.withdraw_report()
    assert store.read("report.json") == b"{}"


def test_every_file_of_a_checkpoint_is_verified_even_its_card(take, store):
    output = take()
    (output.stage("checkpoint") / "README.md").write_text("whole")
    output.commit_checkpoint(output.store.staging / "checkpoint", 1, {}, keep=1)
    store.write("checkpoints/step-1/README.md", b"changed")
    with pytest.raises(Diagnosed, match=r"every checkpoint .* is damaged"):
        output.newest_whole_checkpoint()
