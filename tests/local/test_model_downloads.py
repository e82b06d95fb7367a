"""A model is downloaded once for each cache, from the hub or from a bucket."""

import collections
import contextlib
import fcntl
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import types

import pytest
import transformers
from huggingface_hub import constants

from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_supervisor.protocol.records import DownloadRecord
from qlorajob_trainer import preview
from qlorajob_trainer.models.bucket_model import BucketModel
from qlorajob_trainer.preflight import checks
from qlorajob_trainer.storage.bucket import BucketStore
from tests.support import attempts, jobs, models, web
from tests.support.attempts import SHORT, files_in
from tests.support.cluster import eventually

NEEDLESS = dict.fromkeys(["pytorch_model.bin", "consolidated.safetensors", "original/params.json", "README.md"], b"?")
attempt = attempts.attempt


@pytest.fixture(scope="module")
def sharded(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    transformers.AutoModelForCausalLM.from_pretrained(tiny_model).save_pretrained(folder, max_shard_size="250KB")
    models.tiny_tokenizer().save_pretrained(folder)
    assert len(list(folder.glob("*.safetensors"))) == 3
    return files_in(folder)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The pod's own disk."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    for name in ("HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "cache"


@pytest.fixture
def sent(monkeypatch):
    """What a rank sends and what it downloads from a bucket, in order."""
    events, download = [], BucketStore.download
    monkeypatch.setattr(channel, "send", lambda message: isinstance(message, DownloadRecord) and events.append(message))
    monkeypatch.setattr(BucketStore, "download", lambda *given: events.append(given[1]) or download(*given))
    return events


def put(bucket, files):
    bucket.put({f"model/{name}": content for name, content in files.items()})


def in_pods(job, hub, tmp_path, monkeypatch):
    """Run a job whose pods each get a home folder of their own, as in a cluster. Return its status and its log."""
    with web.as_the_hub(hub, monkeypatch, tmp_path / "unused"), monkeypatch.context() as patch:
        patch.delenv("HF_HOME")
        patch.setenv("HOME", str(tmp_path / "absent"))
        patch.setenv("TMPDIR", str(tmp_path))
        output, log = jobs.start(job, tmp_path).communicate()
    print(log[-20_000:])
    return json.loads(output), log


@pytest.mark.parametrize("is_shared", [False, pytest.param(True, marks=pytest.mark.long)])
def test_two_pods_of_two_ranks_download_each_needed_file_once_for_each_cache(
    training, sharded, cache, is_shared, tmp_path, monkeypatch
):
    hub, model = (
        web.Hub({}, sharded | NEEDLESS),
        {"uri": "acme/base", "cache": f"file://{cache}" if is_shared else None},
    )
    job = training(tmp_path / "out", model=model, distributed={"pods": 2, "processesPerPod": 2}, **SHORT)
    status, log = in_pods(job, hub, tmp_path, monkeypatch)
    assert (status["phase"], jobs.report_in(tmp_path / "out")["worldSize"]) == ("Succeeded", 4)
    assert collections.Counter(hub.downloads) == dict.fromkeys(sharded, 1 if is_shared else 2)
    assert log.count("qlorajob: downloading") == (1 if is_shared else 2)


@pytest.mark.long
@pytest.mark.parametrize("by_another_job", [False, True])
def test_a_download_that_outlasts_the_stall_timeout_is_no_stall(training, cache, by_another_job, tmp_path, monkeypatch):
    """The model has 134 MB, as the hub's client writes nothing until it has 10 MB."""
    hub, seconds = web.Hub({}, files_in(models.write_tiny_model(tmp_path / "model", vocab_size=2**18))), 30
    etag = hub("HEAD", "/acme/base/resolve/main/model.safetensors", {"Host": ""}, b"")[2]["ETag"]
    lock = contextlib.ExitStack()

    def slowly(path, content):
        size = len(content) // seconds + 1 if path.endswith(".safetensors") and not by_another_job else len(content)
        for start in range(0, len(content), size or 1):
            time.sleep(1 if size < len(content) else 0)
            yield content[start : start + size]

    def as_another_job():
        eventually(lambda: (tmp_path / "out/training.json").exists(), seconds=300)
        with lock, (cache / f"models--acme--base/blobs/{etag}.other.incomplete").open("wb", buffering=0) as file:
            for _ in range(seconds):
                file.write(b"?")
                time.sleep(1)

    hub.pieces = slowly
    if by_another_job:
        lock.enter_context(another_jobs_lock(cache / f".locks/models--acme--base/{etag}.lock"))
        threading.Thread(target=as_another_job, daemon=True).start()
    spec = {"distributed": {"pods": 2}, "failurePolicy": {"stallTimeoutSeconds": 10}, **SHORT}
    job = training(tmp_path / "out", model={"uri": "acme/base", "cache": f"file://{cache}"}, **spec)
    assert in_pods(job, hub, tmp_path, monkeypatch)[0]["phase"] == "Succeeded"


def another_jobs_lock(path):
    path.parent.mkdir(parents=True)
    fcntl.flock(file := path.open("w"), fcntl.LOCK_EX)
    return file


def test_the_size_is_reported_before_the_weights_come_and_only_for_the_pods_own_disk(
    attempt, sharded, sent, tmp_path, monkeypatch
):
    with (
        web.as_the_hub(web.Hub({}, sharded | NEEDLESS), monkeypatch, tmp_path / "hub") as hub,
        monkeypatch.context() as patch,
    ):
        patch.delenv("HF_HOME")
        attempt("claim", model={"uri": "acme/base"})
        assert sent == [DownloadRecord(size_bytes=sum(map(len, sharded.values())))]
        assert not [name for name in hub.downloads if name.endswith(".safetensors")]
        patch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
        attempt("claim", model={"uri": "acme/base"})
        assert len(sent) == 1
        monkeypatch.setattr(checks.shutil, "disk_usage", lambda _: types.SimpleNamespace(total=2**30, free=2**18))
        with pytest.raises(Diagnosed, match=r"the model's download needs at least 0\.5 MiB"):
            attempt("claim", model={"uri": "acme/base"}, output={"uri": f"file://{tmp_path}/new"})


@attempts.ONE_CLOUD_QUICKLY
def test_a_model_in_a_bucket_trains_as_in_a_folder_and_keeps_its_uri(attempt, bucket, sharded, cache, sent, tmp_path):
    put(bucket, sharded | NEEDLESS)
    attempt("train", output={"uri": f"file://{tmp_path}/from-a-folder"})
    for _ in range(2):
        attempt(model=(model := bucket.section("model")), output={"merge": True})
    report, written = jobs.report_in(tmp_path / "out"), files_in(tmp_path / "out")
    assert report["losses"] == pytest.approx(jobs.report_in(tmp_path / "from-a-folder")["losses"], abs=1e-5)
    assert (
        json.loads(written["adapter/adapter_config.json"])["base_model_name_or_path"] == report["model"] == model["uri"]
    )
    results = (name for name in written if not name.startswith("checkpoints"))
    assert [name for name in results if str(cache).encode() in written[name]] == []
    weights = sorted(name for name in sharded if name.endswith(".safetensors"))
    record = DownloadRecord(size_bytes=sum(map(len, sharded.values())))
    assert (sorted(sent[:-5]), sent[-5:]) == (sorted(sharded.keys() - weights), [record, *weights, record])


def test_a_model_that_is_replaced_in_the_bucket_is_never_taken_for_the_old(attempt, s3_bucket, tiny_model, cache):
    put(s3_bucket, files := files_in(tiny_model))
    attempt("train", model=s3_bucket.section("model"))
    put(s3_bucket, {"model.safetensors": files["model.safetensors"][:-4] + bytes(4)})
    with pytest.raises(Diagnosed, match="a different model"):
        attempt("claim", model=s3_bucket.section("model"))
    put(s3_bucket, files)
    attempt("claim", model=s3_bucket.section("model"))


def test_a_model_that_changes_during_its_download_leaves_no_mixture(bucket, sharded, cache):
    put(bucket, sharded)
    found = BucketModel.find(bucket.place("model", "model"))
    put(bucket, {min(found.weights): b"another"})
    with pytest.raises(Diagnosed, match="changed while the model was downloaded") as raised:
        found.weight_download().fetch()
    assert (raised.value.reason, list(files_in(found.folder))) == ("StorageUnreachable", [".lock"])
    assert BucketModel.find(bucket.place("model", "model")).folder != found.folder


KILLED_HALF_WAY = """
import os, pickle, signal, sys
from qlorajob_trainer.storage.bucket import BucketStore

found, download = pickle.load(sys.stdin.buffer), BucketStore.download

def half(store, key, path):
    os.truncate(download(store, key, path), 100 if key == max(found.weights) else path.stat().st_size)
    if key == max(found.weights):
        os.kill(os.getpid(), signal.SIGKILL)

BucketStore.download = half
found.weight_download().fetch()
"""


@pytest.mark.long
def test_a_killed_download_is_completed_by_the_next(s3_bucket, sharded, cache, sent):
    put(s3_bucket, sharded)
    found, variables = BucketModel.find(s3_bucket.place("model", "model")), os.environ | {"HF_HUB_CACHE": str(cache)}
    killed = subprocess.run([sys.executable, "-c", KILLED_HALF_WAY], input=pickle.dumps(found), env=variables)
    (partial,) = found.folder.glob(".*.partial")
    os.utime(partial, (0, 0))
    found.weight_download().fetch()
    assert (killed.returncode, sent) == (-signal.SIGKILL, [max(found.weights)])
    assert files_in(found.folder) == {".lock": b""} | {name: sharded[name] for name in found.weights}


@pytest.mark.parametrize(
    ("lacking", "words"),
    [("", "does not exist"), ("config", "no config.json"), ("model", "has no weights"), ("model-00002", "index names")],
)
def test_what_a_bucket_lacks_is_named(s3_bucket, sharded, lacking, words):
    put(s3_bucket, {name: content for name, content in sharded.items() if not name.startswith(lacking)})
    with pytest.raises(Diagnosed, match=words) as raised:
        BucketModel.find(s3_bucket.place("model", "model"))
    assert raised.value.reason == "ModelNotFound"


def test_a_preview_reads_a_buckets_tokenizer_and_configs_but_no_weights(plan_for, bucket, sharded, cache, capsys):
    put(bucket, sharded)
    card = b"---\nconfigs: [{config_name: a, data_files: a.txt}, {config_name: b, data_files: b.txt}]\n---\n"
    bucket.put({"rows/README.md": card, "rows/a.txt": b"one\n", "rows/b.txt": b"two\nthree\n"})
    preview.show(plan_for(model=bucket.section("model"), dataset=bucket.section("rows") | {"config": "b"}), 1)
    assert ("2 rows: 0 truncated" in capsys.readouterr().out, list(cache.rglob("*.safetensors"))) == (True, [])
