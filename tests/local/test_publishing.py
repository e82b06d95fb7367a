"""A target that cannot be written is found before the training, and afterwards it holds this result alone."""

import pytest

from qlorajob.api.report import Report
from qlorajob.reporting import page
from qlorajob_supervisor.protocol.channel import Diagnosed
from tests.support import attempts, web
from tests.support.attempts import files_in

KEPT = {".gitattributes": b"*.safetensors filter=lfs", "LICENSE.txt": b"terms"}
EARLIER = {"model.safetensors": b"old", "model-00009.safetensors": b"old", "gguf/old.gguf": b"old", "README.md": b"old"}
attempt = attempts.attempt


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    with web.as_the_hub(web.Hub({}, files_in(tiny_model)), monkeypatch, tmp_path / "hub") as served:
        served.repositories["models/acme/tuned"] = web.Repository(KEPT | EARLIER)
        yield served


def to(uri, /, **output):
    return {"output": {"publish": [{"uri": uri} if isinstance(uri, str) else uri], **output}}


def refusal(attempt, until="claim", **spec):
    with pytest.raises(Diagnosed) as raised:
        attempt(until, **spec)
    return f"{raised.value.reason}: {raised.value}"


@pytest.mark.parametrize("target", ["acme/tuned", "acme/tuned@main", "acme/new"])
def test_a_token_that_only_reads_is_refused_before_anything_is_downloaded(attempt, hub, monkeypatch, target):
    monkeypatch.setenv("QLORAJOB_OUTPUT_PUBLISH_0_TOKEN", "reader")
    found = refusal(attempt, model={"uri": "acme/base"}, **to(f"hf://{target}"))
    assert (found.startswith("PermissionDenied"), "spec.output.publish[0].tokenSecret" in found) == (True, True)
    assert hub.downloads == []


def test_each_result_replaces_the_one_before_in_one_commit(attempt, hub, tmp_path):
    tuned = hub.repositories["models/acme/tuned"]
    for commits, (result, merge) in enumerate([("adapter", False), ("merged", True), ("adapter", False)], 2):
        attempt(**to("hf://acme/tuned", merge=merge))
        assert (tuned.files(), len(tuned.commits)) == (KEPT | files_in(tmp_path / "out" / result), commits)


def test_the_hub_gets_the_converted_adapter_and_no_report(attempt, hub, tmp_path):
    attempt(**to("hf://acme/tuned", formats=["gguf"]))
    converted = {f"gguf/{name}": (tmp_path / "out/gguf" / name).read_bytes() for name in ("adapter.gguf", "Modelfile")}
    assert hub.uploaded == KEPT | files_in(tmp_path / "out/adapter") | converted


def test_the_base_model_is_not_replaced_by_its_adapter(attempt, hub, tmp_path):
    for model in ("acme/base", f"acme/base@{web.COMMIT}"):
        assert "is the base model" in refusal(attempt, model={"uri": model}, **to("hf://acme/base"))
    attempt(model={"uri": "acme/base"}, **to("hf://acme/base@lora"))
    assert (hub.base.branches["main"], hub.base.files("lora")) == (web.COMMIT, files_in(tmp_path / "out/adapter"))


def test_a_push_during_the_upload_is_not_mixed_with_the_result(attempt, hub):
    hub.is_down_for_commits = lambda: not hub.repositories["models/acme/tuned"].push(EARLIER)
    assert refusal(attempt, "export", **to("hf://acme/tuned")).startswith("StorageUnreachable: someone pushed")
    assert hub.uploaded == EARLIER


@attempts.ONE_CLOUD_QUICKLY
def test_a_bucket_keeps_all_but_the_earlier_result(attempt, bucket, tmp_path):
    others = ["copy/notes.txt", "copy/merged-old/a", "copy/adapter.txt", "copy2/merged/a", "copy/gguf/own.gguf"]
    earlier = ["copy/merged/model.safetensors", "copy/merged/config.json", "copy/adapter/old/a.bin", "copy/report.json"]
    bucket.put({f"top/{name}": b"old" for name in (*others, *earlier)})
    for results, output in [(["adapter", "merged", "gguf"], {"merge": True, "formats": ["gguf"]}), (["adapter"], {})]:
        attempt(**to(bucket.section("top/copy"), **output))
        written = files_in(tmp_path / "out").items()
        wanted = {f"copy/{name}": data for name, data in written if name.partition("/")[0] in (*results, "report.json")}
        wanted["copy/report.html"] = page.render(Report.model_validate_json(wanted["copy/report.json"])).encode()
        found = {name: bucket.read(f"top/{name}") for name in bucket.names("top")}
        assert found == wanted | dict.fromkeys(others, b"old")


def test_a_users_own_conversion_in_a_bucket_stays(attempt, gs_bucket):
    gs_bucket.put({f"copy/gguf/{name}": b"own" for name in ("adapter.gguf", "Modelfile")})
    attempt(**to(gs_bucket.section("copy")))
    assert gs_bucket.names("copy/gguf") == {"adapter.gguf", "Modelfile"}


def test_a_key_that_cannot_write_is_refused_before_the_training(attempt, s3_bucket, monkeypatch):
    monkeypatch.setenv("QLORAJOB_OUTPUT_PUBLISH_0_AWS_SECRET_ACCESS_KEY", "wrong")
    found = refusal(attempt, **to(s3_bucket.section("copy")))
    assert (found.startswith("PermissionDenied"), "may not write" in found) == (True, True)


@pytest.mark.parametrize(("field", "path"), [("model", "merged"), ("dataset", "adapter/a.csv"), ("output", "merged/b")])
def test_a_copy_that_would_remove_the_jobs_own_files_is_refused(attempt, s3_bucket, field, path):
    spec = to(s3_bucket.section("copy"))
    spec[field] = spec.get(field, {}) | s3_bucket.section(f"copy/{path}")
    assert f"(spec.{field}.uri) among the files that a copy replaces" in refusal(attempt, **spec)


def test_an_output_is_never_copied_over(attempt, s3_bucket):
    output = s3_bucket.section("out")
    attempt(**to(output, merge=True, **output))
    attempt(**to(output, **output))
    assert refusal(attempt, **to(output)).startswith("OutputConflict: spec.output.publish[0].uri")
    assert {"merged/config.json", "adapter/adapter_config.json", "report.json"} < s3_bucket.names("out")
