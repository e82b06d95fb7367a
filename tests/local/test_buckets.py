"""What a store in a bucket does, on each cloud's server."""

import random

import pytest

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.bucket import BucketStore


def test_a_large_file_goes_up_and_down_in_parts(bucket, tmp_path):
    files = {"weights": random.Random(0).randbytes(2**24 + 5), "a b+%20é#?.json": b"{}", "empty": b""}
    (folder := tmp_path / "folder").mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    store = BucketStore(bucket.place("out"), tmp_path)
    store.put_folder(folder, "result", "empty")
    assert {path.name: path.read_bytes() for path in store.get_folder("result").iterdir()} == files
    assert (store.size_of("result/weights"), store.size_of("result"), store.read("absent")) == (2**24 + 5, None, None)


def test_a_version_changes_with_its_object_alone(bucket, tmp_path):
    bucket.put({"model/a": b"1", "model/deep/b": b"2", "model2/c": b"3"})
    store = BucketStore(bucket.place("model"), tmp_path)
    before = store.versions("")
    bucket.put({"model/a": b"4"})
    assert {name: text == before[name] for name, text in store.versions("").items()} == {"a": False, "deep/b": True}


def test_removing_takes_all_below_a_key_and_an_absent_key_is_no_error(bucket, tmp_path):
    bucket.put({"out/step-1/a": b"1", "out/step-1/b": b"1", "out/step-10/a": b"1"})
    store = BucketStore(bucket.place("out"), tmp_path)
    store.remove("step-1")
    store.remove("absent")
    assert bucket.names("out") == {"step-10/a"}


def test_a_missing_bucket_is_named(bucket, tmp_path):
    with pytest.raises(Diagnosed, match=r"spec\.output\.uri: there is no bucket absent"):
        BucketStore(bucket.place("out", name="absent"), tmp_path).sizes()
