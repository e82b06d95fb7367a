"""Data from, and results to, S3, HTTPS and the hub's API."""

import gzip
import json

import pytest

from qlorajob.api.locations import S3, Dataset
from qlorajob.api.plan import Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import sources
from tests.support import jobs, s3, web


def test_two_pods_train_from_s3_into_s3_and_resume_from_there(training, one_process, s3_url, s3_keys, tmp_path):
    client, server = s3.client(s3_url), {"s3": {"endpoint": s3_url}}
    rows = jobs.TICKETS.read_bytes().splitlines(keepends=True)
    files = {"rows/a.jsonl.gz": gzip.compress(b"".join(rows[:70])), "rows/b.jsonl": b"".join(rows[70:]), "rows2": b"?"}
    earlier = [one_process / "training.json", *(one_process / "checkpoints/step-2").iterdir()]
    files |= {f"out/{path.relative_to(one_process)}": path.read_bytes() for path in earlier}
    for key, content in files.items():
        client.put_object(Bucket=s3.BUCKET, Key=key, Body=content)
    output = {"uri": "s3://bucket/out", **server, "merge": True, "publish": [{"uri": "s3://bucket/copy", **server}]}
    spec = {"dataset": {"uri": "s3://bucket/rows", **server}, "training": {"reportTo": ["tensorboard"]}}
    job = training(tmp_path, distributed={"pods": 2}, **spec)
    status = jobs.run(jobs.merged(job, {"spec": {"output": output}}), tmp_path)
    assert (status["phase"], status["attempts"][0]["fromStep"]) == ("Succeeded", 2)

    def names(prefix):
        return {
            item["Key"].removeprefix(prefix)
            for item in client.list_objects_v2(Bucket=s3.BUCKET, Prefix=prefix)["Contents"]
        }

    assert {"adapter/adapter_model.safetensors", "merged/config.json", "report.json"} < names("copy/") < names("out/")
    (events,) = names("out/tensorboard/")
    assert client.get_object(Bucket=s3.BUCKET, Key=f"out/tensorboard/{events}")["Body"].read().count(b"train/loss") == 4
    report = json.load(client.get_object(Bucket=s3.BUCKET, Key="copy/report.json")["Body"])
    assert report["losses"] == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-3)


def test_a_failed_upload_is_retried_without_training_again(training, one_process, tmp_path, monkeypatch):
    hub = web.Hub({"data/train.jsonl": jobs.TICKETS.read_bytes(), "data/test.jsonl": b"not read"})
    hub.is_down_for_commits = lambda: len(hub.created) <= 2  # an attempt asks once before training and once after
    job = training(tmp_path / "out", dataset={"uri": "hf://datasets/acme/rows"}, failurePolicy={"maxRetries": 1})
    job["spec"]["output"]["publish"] = [{"uri": "hf://acme/tuned"}]
    with web.serving(hub) as url:
        variables = {"HF_ENDPOINT": url, "HF_HOME": tmp_path / "hub", "QLORAJOB_OUTPUT_PUBLISH_0_TOKEN": "writer\n"}
        for name, value in (variables | {"HF_HUB_DISABLE_XET": 1}).items():
            monkeypatch.setenv(name, str(value))
        status = jobs.run(job, tmp_path)
    first, second = status["attempts"]
    assert (status["phase"], first["failure"]["reason"], first["fromStep"]) == ("Succeeded", "HubUnreachable", 0)
    assert "fromStep" not in second
    assert jobs.report_in(tmp_path / "out")["losses"] == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-3)
    assert hub.uploaded == {path.name: path.read_bytes() for path in (tmp_path / "out/adapter").iterdir()}
    assert hub.tokens["POST"] == "Bearer writer"
    assert hub.created[0].get("private") or hub.created[0]["visibility"] == "private"


@pytest.fixture
def fetch_over_https(tmp_path, monkeypatch):
    def answer(method, path, headers, body):
        if headers["Authorization"] != "Bearer reader":
            return 401, b"", {}
        answers = {
            "/rows.csv": (200, b"rows", {}),
            "/busy": (503, b"", {}),
            "/cut": (200, b"ro", {"Content-Length": 4}),
        }
        answers["/huge"] = (200, b"", {"Content-Length": 2**40})
        return answers.get(path.partition("?")[0], (404, b"", {}))

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
    monkeypatch.setenv("QLORAJOB_DATASET_TOKEN", "reader")
    with web.serving(answer, tmp_path / "certificate") as url:
        host = url.removeprefix("https://")
        yield lambda path: list(
            sources.fetch(
                Place(scheme="https", name=host, path=path, field="dataset"), Dataset(uri="file:///x"), tmp_path, []
            )
        )


def test_a_file_comes_over_https_with_its_token(fetch_over_https):
    ((path, name),) = fetch_over_https("/rows.csv?signature=hidden")
    assert (path.read_bytes(), name) == (b"rows", "rows.csv")


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/absent", "DatasetInvalid"),
        ("/huge", "DatasetInvalid"),
        ("/busy", "StorageUnreachable"),
        ("/cut", "StorageUnreachable"),
    ],
)
def test_a_failed_download_is_named_without_its_query(fetch_over_https, path, reason):
    with pytest.raises(Diagnosed) as raised:
        fetch_over_https(f"{path}?signature=hidden")
    assert (raised.value.reason, "hidden" in str(raised.value)) == (reason, False)


@pytest.mark.parametrize(("bucket", "words"), [(s3.BUCKET, "does not exist"), ("absent", "there is no bucket absent")])
def test_data_that_s3_lacks_is_named(s3_url, s3_keys, tmp_path, bucket, words):
    place = Place(scheme="s3", name=bucket, path="absent.csv", field="dataset", s3=S3(endpoint=s3_url))
    with pytest.raises(Diagnosed, match=words):
        list(sources.fetch(place, Dataset(uri="file:///x"), tmp_path, []))
