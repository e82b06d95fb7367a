"""The parts of the SDK that need neither a cluster nor a training."""

import asyncio
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.api.spec import Lora, Spec, Training
from qlorajob.api.status import Status
from qlorajob.client import Client, ClientError, InvalidJob, JobFailed, Manifest, NoReport, build, load, read_report
from qlorajob.client.pod_logs import LogPosition
from tests.support import doc_examples, web
from tests.support.jobs import ROOT, manifest
from tests.unit.test_cli import kubeconfig_for

RELEASED = ROOT / "tests/support/released/training/out/output"
LLAMA_8B = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 128_256}


def test_the_sdk_imports_no_training_stack_and_the_first_example_has_ten_lines():
    code = "import sys, qlorajob.client.cluster, qlorajob.client.local; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "qlorajob.client.job" in imported
    assert not {"torch", "transformers", "kopf", "qlorajob_trainer"}.intersection(imported)
    assert len(doc_examples.ALL["sdk-1"].splitlines()) == 10


def test_a_spec_is_built_from_mappings_typed_models_and_numpys_numbers():
    spec = manifest()["spec"]
    built = build("job", spec | {"lora": Lora(rank=16), "training": {"batchSize": np.int64(8), "maxSteps": 1e3}})
    assert built.objects == [manifest(lora={"rank": 16}, training={"batchSize": 8, "maxSteps": 1000})]
    typed = Spec.model_validate(spec | {"training": Training(learning_rate=1e-5)})
    assert build("job", typed).objects == [manifest(training={"learningRate": 1e-5})]
    with pytest.raises(InvalidJob, match="did you mean learningRate"):
        build("job", spec | {"training": {"learning_rate": 1e-5}})
    with pytest.raises(ClientError, match="cannot be in a manifest"):
        build("job", spec | {"lora": object()})


def test_a_change_touches_neither_the_original_nor_what_an_anchor_shares(tmp_path):
    (file := tmp_path / "job.yaml").write_text(
        "kind: QLoraJob\nmetadata: {name: a}\nspec: {dataset: &same {uri: pvc://a/b}, output: *same}\n"
    )
    original = load(file)
    (job,) = original.changed({"output.uri": "pvc://c", "lora.rank": None}, name="b").jobs
    assert (job["metadata"], job["spec"]) == (
        {"name": "b"},
        {"dataset": {"uri": "pvc://a/b"}, "output": {"uri": "pvc://c"}},
    )
    assert original == load(file)


def test_load_names_the_file_and_warns_of_a_guessed_encoding(tmp_path):
    with pytest.raises(ClientError, match=r"cannot read .*absent\.yaml"):
        load(tmp_path / "absent.yaml")
    with pytest.raises(ClientError, match=r"Chart\.yaml holds no object of kind QLoraJob"):
        load(ROOT / "charts/qlorajob/Chart.yaml")
    (file := tmp_path / "job.yaml").write_text(f"# Настройка модели для поддержки\n{json.dumps(manifest())}", "cp1251")
    with pytest.warns(UserWarning, match="as cp1251"):
        assert load(file).objects == [manifest()]


def test_the_changes_of_a_plan_make_the_job_fit(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    job, volumes = Manifest([manifest(model={"uri": "pvc://models"}, quantization={"bits": 16})]), {"models": tmp_path}
    plan = job.plan("16Gi", volumes=volumes)
    assert (plan.fits, plan.changes["quantization.bits"], plan.peak_bytes > 2**34) == (False, 4, True)
    mended = job.changed(plan.changes).plan(2**34, volumes=volumes)
    assert (mended.fits, mended.changes, mended.peak_bytes < 2**34) == (True, {}, True)
    assert job.plan("1Gi", volumes=volumes).changes is None
    with pytest.raises(ClientError, match="needs the volume models"):
        job.plan("16Gi")


def test_a_released_report_is_read_by_each_name_of_its_place():
    places = (RELEASED, RELEASED / "report.json", f"file://{RELEASED}", "pvc://out/output/")
    reports = [read_report(place, {"out": RELEASED.parent}) for place in places]
    assert [report.losses for report in reports] == [json.loads((RELEASED / "report.json").read_text())["losses"]] * 4


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "no training has finished there"),
        ("", "is not JSON"),
        ("[]", "does not hold a report"),
        ('{"version": 1}', "Field required"),
        ('{"version": 2}', "format version 2"),
    ],
)
def test_an_output_without_a_report_says_why(tmp_path, content, words):
    if content is not None:
        (tmp_path / "report.json").write_text(content)
    with pytest.raises(NoReport, match=words):
        read_report(tmp_path)


def test_a_failure_survives_the_pickling_that_pipelines_do():
    failure = {"reason": "DiskFull", "message": "It is full.", "fix": "Free it."}
    error = pickle.loads(pickle.dumps(JobFailed("bot", Status.model_validate({"failure": failure}))))
    assert (error.reason, str(error)) == ("DiskFull", "bot failed with DiskFull: It is full. Fix: Free it.")


def test_it_works_where_an_event_loop_runs_and_refuses_once_it_is_closed(tmp_path):
    async def cell(client):
        return client.get("a/../b").manifest["path"]

    with web.serving(lambda _, path, *__: (200, {"path": path}, {})) as server:
        with Client("ml", kubeconfig=kubeconfig_for(server, tmp_path)) as client:
            assert asyncio.run(cell(client)).endswith("/ml/qlorajobs/a%2F..%2Fb")
        with pytest.raises(ClientError, match="the client is closed"):
            client.list()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.data())
def test_a_log_is_read_whole_and_once_however_its_connections_break(gaps, data):
    times = np.cumsum(gaps)  # in quarters of a second, and some lines have the same time
    lines = [f"{time // 4:03}.{time % 4} line {number}\n".encode() for number, time in enumerate(times)]
    position, read = LogPosition(), b""
    for is_last in (False, False, False, True):
        position.restart()
        since = (position.time or "").partition(".")[0].encode()
        sent = b"".join(line for line in lines if line >= since)
        sent = sent if is_last else sent[: data.draw(st.integers(0, len(sent)))]
        size = data.draw(st.integers(1, 40))
        read += b"".join(position.fresh(sent[at : at + size]) for at in range(0, len(sent), size))
    assert read == b"".join(lines)
