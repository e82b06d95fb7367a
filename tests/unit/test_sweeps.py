"""`qlorajob sweep`, and the edits by path that it is made of."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.api.manifest import parse
from qlorajob.cli.commands import qlorajob
from qlorajob.cli.errors import UsageError
from qlorajob.client import ClientError, InvalidJob, Manifest
from tests.support.jobs import manifest, script_job

CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rows"}, "data": {"a": "1e5"}}


@pytest.fixture
def sweep(tmp_path, capsys):
    def call(*settings, objects=None, flags=()):
        (file := tmp_path / "job.yaml").write_text("\n---\n".join(map(json.dumps, objects or [manifest("bot")])))
        qlorajob.main(["sweep", str(file), *(f"--set={each}" for each in settings), *flags], standalone_mode=False)
        return parse(capsys.readouterr().out)

    return call


def names_in(objects):
    return [item["metadata"]["name"] for item in objects]


def test_each_combination_has_its_values_its_labels_and_its_own_output(sweep):
    base = manifest("bot", lora={"alpha": 4})
    base["metadata"] |= {"namespace": "ml", "uid": "old", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}}
    kept, *jobs = sweep("spec.training.learningRate=1e-5, 0.001", "lora.rank=8,16", objects=[CONFIG_MAP, base])
    assert kept == CONFIG_MAP
    assert names_in(jobs) == [f"bot-rank-{r}-learningrate-{rate}" for rate in ("0.00001", "0.001") for r in (8, 16)]
    assert jobs[1]["metadata"] == {
        "name": (name := "bot-rank-16-learningrate-0.00001"),
        "namespace": "ml",
        "labels": {
            "kueue.x-k8s.io/queue-name": "gpus",
            "qlorajob.dev/sweep": "bot",
            "sweep.qlorajob.dev/lora.rank": "16",
            "sweep.qlorajob.dev/training.learningRate": "0.00001",
        },
        "annotations": {"qlorajob.dev/swept": '{"lora.rank": 16, "training.learningRate": 1e-05}'},
    }
    changes = {"lora": {"alpha": 4, "rank": 16}, "training": {"learningRate": 1e-5}}
    assert jobs[1]["spec"] == base["spec"] | changes | {"output": {"uri": f"pvc://demo/out/{name}"}}


def test_another_value_or_order_leaves_the_jobs_that_exist_as_they_are(sweep):
    before = sweep("lora.rank=8,16", "lora.targetModules=[q_proj,v_proj],[all-linear]")
    after = sweep("lora.targetModules=[all-linear],[o_proj],[q_proj, v_proj]", "lora.rank=4,16,8")
    assert all(job in after for job in before)


@pytest.mark.parametrize(
    ("given_uri", "own"),
    [
        ("hf://acme/bot", "hf://acme/bot@bot-rank-8"),
        ("acme/bot@v2", "acme/bot@v2-bot-rank-8"),
        ("s3://bucket", "s3://bucket/bot-rank-8"),
        ("gs://bucket/runs/", "gs://bucket/runs/bot-rank-8"),
        ("oci://registry.example.com:5000/acme/bot:v2", "oci://registry.example.com:5000/acme/bot:v2-bot-rank-8"),
    ],
)
def test_no_two_jobs_publish_to_one_place(sweep, given_uri, own):
    (job,) = sweep("lora.rank=8", objects=[manifest("bot", output={"publish": [{"uri": given_uri}]})])
    assert job["spec"]["output"]["publish"] == [{"uri": own}]


def test_null_leaves_a_field_out(sweep):
    jobs = sweep("training.warmupSteps=null,3", objects=[manifest("bot", training={"warmupSteps": 9, "seed": 1})])
    assert [job["spec"]["training"] for job in jobs] == [{"seed": 1}, {"warmupSteps": 3, "seed": 1}]


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=80), min_size=2, max_size=5, unique=True), st.booleans())
def test_any_text_stays_text_and_gives_distinct_valid_names_and_labels(texts, is_long):
    base = script_job("b" * 63 if is_long else "bot", "pvc://demo/train.py", "--note", "")
    texts = [text for text in texts if "\0" not in text] or ["a"]
    jobs = parse(Manifest([base]).sweep({"script.args[1]": texts}).to_yaml())
    assert [job["spec"]["script"]["args"][1] for job in jobs] == texts
    assert len(set(names_in(jobs))) == len(texts)
    labels = [part for job in jobs for pair in job["metadata"]["labels"].items() for part in pair]
    assert all(re.fullmatch(r"(\w[-\w.]{0,61})?[a-zA-Z0-9]", each.rpartition("/")[2], re.ASCII) for each in labels)
    assert all(re.fullmatch(r"[a-z0-9]+((\.|-+)[a-z0-9]+)*", name) for name in names_in(jobs))


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        (["lora.rank"], UsageError, "FIELD=A,B"),
        (["lora.rank=[8"], UsageError, "FIELD=A,B"),
        (["lora.rank=8]\nother: [9"], UsageError, "FIELD=A,B"),
        (["lora.rank="], ClientError, "lora.rank has no values"),
        (["lora.rank=8", "lora.rank=9"], UsageError, "names lora.rank twice"),
        (["lora.rank=8", "spec.lora.rank=9"], ClientError, "lora.rank is set twice"),
        (["lora={rank: 8}", "lora.rank=9"], ClientError, "lora.rank is part of lora"),
        (["training.learningRate=1e-4,0.0001"], ClientError, "the value 0.0001 twice"),
        (["output.uri=pvc://a,pvc://b"], ClientError, "an output of its own"),
        (["lora..rank=8"], ClientError, "is not a field's path"),
        (["model.uri.name=a"], ClientError, "spec.model.uri is not a mapping"),
        (["dataset.mix[0].weight=1,2"], ClientError, r"spec.dataset.mix has no entry \[0\]"),
        (
            [f"{name}={','.join(map(str, range(1, 18)))}" for name in ("lora.rank", "lora.alpha")],
            ClientError,
            "289 jobs",
        ),
        (["lora.rnak=8"], InvalidJob, "did you mean rank"),
        (["lora.rank=8,0"], InvalidJob, "bot-rank-0: spec.lora.rank"),
    ],
)
def test_a_wrong_sweep_prints_nothing_and_names_the_cause(sweep, capsys, settings, error, words):
    with pytest.raises(error, match=words):
        sweep(*settings)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("name", [None, "My Bot"])
def test_a_wrong_name_is_not_mended_in_silence(sweep, name):
    with pytest.raises(ClientError, match="needs a valid metadata"):
        sweep("lora.targetModules=[q_proj]", objects=[manifest(name)])


def test_only_the_end_of_a_chain_can_be_swept(sweep):
    chain = [manifest("sft"), manifest("dpo", model={"adapter": "pvc://demo/out"}, output={"uri": "pvc://demo/dpo"})]
    assert names_in(sweep("training.seed=1,2", objects=chain, flags=["--job=dpo"])) == [
        "sft",
        "dpo-seed-1",
        "dpo-seed-2",
    ]
    with pytest.raises(ClientError, match="dpo starts from the output of sft"):
        sweep("training.seed=1,2", objects=chain, flags=["--job=sft"])
    with pytest.raises(ClientError, match="name one of sft, dpo"):
        sweep("training.seed=1,2", objects=chain)
