"""A training starts from exactly the model that plain PEFT makes of `spec.model.adapter`, or refuses it by name."""

import json
import math
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import preview
from qlorajob_trainer.storage import publish
from tests.support import attempts, families, in_process, jobs, models, plain_peft, web
from tests.support.attempts import files_in
from tests.support.plain_peft import EXACT, edit_config, loss_of, refusal, write_adapter

attempt = attempts.attempt
ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
TOKENS = ["Queue:", "Priority:"]
NEW_ROWS = {"tokens": TOKENS, "trainable_token_indices": [513, 512]}


def long(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.long)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return plain_peft.write_base(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def tied_base(tmp_path_factory):
    return plain_peft.write_base(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)


@pytest.fixture(scope="module")
def saved(base, tmp_path_factory):
    write_adapter(base, folder := tmp_path_factory.mktemp("saved"), **ATTENTION)
    return folder


@pytest.fixture
def start(saved, tmp_path):
    """A copy of a plain adapter, which a test may change."""
    return shutil.copytree(saved, tmp_path / "start")


@pytest.fixture
def hub(base, tmp_path, monkeypatch):
    with web.as_the_hub(web.Hub({}, files_in(base)), monkeypatch, tmp_path / "hub") as served:
        yield served


def chained(model, adapter, /, **spec):
    uris = {"uri": model, "adapter": adapter}
    uris = {name: uri if isinstance(uri, str) else f"file://{uri}" for name, uri in uris.items()}
    return jobs.merged({"model": uris, "lora": {"rank": 16}}, spec)  # 16 is the default, and so counts as unset


def assert_continues(attempt, base, adapted, tmp_path):
    setup = attempt(**chained(base, tmp_path / "start", **EXACT))
    assert jobs.report_in(tmp_path / "out")["evalLossBefore"] == loss_of(adapted, setup.data.held_out)
    plain_peft.assert_results_have_the_trained_loss(setup, base, tmp_path / "out")
    assert setup.warnings == []


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(
            {
                "target_modules": r".*\.1\.(mlp|self_attn)\.(up|q|v)_proj",
                "rank_pattern": {"q_proj": 2},
                "alpha_pattern": {"v_proj": 3},
                "lora_alpha": 5.5,
                "use_rslora": True,
                "modules_to_save": ["norm", "score"],
                "safe_serialization": False,
            },
            id="a pattern, ranks by layer, rsLoRA and a .bin",
        ),
        pytest.param({**ATTENTION, "tokens": TOKENS}, id="frozen tables after a resize"),
        long({**ATTENTION, "layers_to_transform": [0], "use_dora": True}, name="one block with DoRA"),
        long({"target_modules": "all-linear", "exclude_modules": ["o_proj"]}, name="all but one"),
        long({"target_modules": ["embed_tokens", "lm_head", "q_proj"]}, name="LoRA on the tables"),
        long({**ATTENTION, "trainable_token_indices": [300, 1, 40]}, name="rows of old tokens"),
        long({**ATTENTION, **NEW_ROWS}, name="rows of new tokens"),
        long({**ATTENTION, "tokens": TOKENS, "modules_to_save": ["embed_tokens", "lm_head"]}, name="whole tables"),
        long({**ATTENTION, "tokens": TOKENS, "modules_to_save": ["embed_tokens"]}, name="a whole embedding"),
    ],
)
@pytest.mark.parametrize("model", ["base", long("tied_base", name="tied")])
def test_the_training_starts_at_plain_pefts_loss_and_its_results_load(attempt, request, tmp_path, model, settings):
    base = request.getfixturevalue(model)
    assert_continues(attempt, base, write_adapter(base, tmp_path / "start", **settings), tmp_path)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        long("Qwen3-MoE", {"target_modules": "all-linear"}, name="PEFT's own choice of experts"),
        long("gpt-oss", {**ATTENTION, "target_parameters": ["1.mlp.experts.down_proj"]}, name="experts by name"),
        long("Gemma 3", {**ATTENTION, **NEW_ROWS}, name="multimodal, with its tower"),
    ],
)
def test_other_families_continue_too(attempt, tmp_path, family, settings):
    base = families.write(family, tmp_path / "base")
    assert_continues(attempt, base, write_adapter(base, tmp_path / "start", **settings), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("family", ["Qwen3-MoE", "DeepSeek-V3", "Llama 4", "Qwen3.5", "T5"])
def test_our_own_adapter_goes_on_where_it_ended_in_any_family(attempt, tiny_t5, tmp_path, family):
    base = tiny_t5 if family == "T5" else families.write(family, tmp_path / "base")
    attempt(model={"uri": f"file://{base}"}, output={"uri": f"file://{tmp_path}/first"})
    setup = attempt(**chained(base, tmp_path / "first/adapter", lora={"dropout": 0.1}, output={"merge": True}))
    first, second = (jobs.report_in(tmp_path / name) for name in ("first", "out"))
    assert second["evalLossBefore"] == pytest.approx(first["evalLossAfter"], rel=1e-5)
    assert (second["adaptedLayers"], setup.plan.lora.target_modules) == (first["adaptedLayers"], ["all-linear"])


def test_a_chain_in_four_bits_keeps_tokens_template_and_stops_and_knows_its_base(attempt, base, tmp_path):
    first, template = tmp_path / "first", models.CHAT_TEMPLATE.replace("<end>", "<done>")
    model = {"uri": f"file://{base}", "addTokens": [*TOKENS, "<done>"], "chatTemplate": template}
    attempt(model=model, output={"uri": f"file://{first}", "merge": True})
    setup = attempt(**chained(base, first, model={"addTokens": ["Queue:", "technical."]}, output={"merge": True}))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out/merged")
    assert tokenizer.convert_ids_to_tokens([512, 513, 514, 515]) == [*TOKENS, "<done>", "technical."]
    assert (tokenizer.chat_template, setup.base.stop_tokens, setup.warnings) == (template, [514, 2], [])
    assert (setup.plan.lora.rank, setup.base.adapter_title) == (4, str(first))

    again = {"output": {"uri": f"file://{tmp_path}/again"}}
    attempt("train", **chained(base, first / "adapter", **again))
    loss = jobs.report_in(tmp_path / "again")["evalLossBefore"]
    assert loss == pytest.approx(jobs.report_in(first)["evalLossAfter"], rel=1e-5)
    assert "whose weights were not those" in refusal(attempt, **chained(first / "merged", first, **again))


def test_our_adapter_knows_a_base_model_of_the_same_shapes_from_its_own(attempt, base, tiny_model, tmp_path):
    first = tmp_path / "first"
    attempt("train", model={"uri": f"file://{base}"}, output={"uri": f"file://{first}"})
    moved = shutil.copytree(first / "adapter", tmp_path / "moved")
    (first / "adapter/base_model.json").unlink()  # as an older trainer wrote it, with training.json alone
    for adapter in (moved, first / "adapter"):
        assert "set base_model_name_or_path to null" in refusal(attempt, **chained(tiny_model, adapter))
    assert attempt("claim", **chained(shutil.copytree(base, tmp_path / "copy"), moved)).warnings == []
    edit_config(moved, base_model_name_or_path=None)
    assert "names no base model" in attempt("claim", **chained(tiny_model, moved)).warnings[0]
    (moved / "base_model.json").write_text('{"version": 2}')
    assert "format version 2" in refusal(attempt, **chained(base, moved))


def test_names_on_the_hub_tell_another_base_from_a_mirror(attempt, hub, start):
    def warnings_with(name, revision=None):
        edit_config(start, base_model_name_or_path=name, revision=revision)
        return " ".join(attempt("claim", **chained("acme/base", start)).warnings)

    assert warnings_with("Acme/Base") == warnings_with("/cache/models--acme--base/snapshots/1") == ""
    assert "Only the shapes show" in warnings_with("unsloth/base-unsloth-bnb-4bit")
    assert "Only the shapes show" in warnings_with("/models/anything")
    assert f"on the commit {'9' * 40}" in warnings_with("acme/base", "9" * 40)
    edit_config(start, base_model_name_or_path="acme/base-Instruct")
    found = refusal(attempt, **chained("acme/base", start))
    assert "was trained on acme/base-Instruct, and spec.model.uri is acme/base" in found


def test_from_the_hub_one_copy_of_the_weights_is_fetched(attempt, hub, base, start, tmp_path):
    others = dict.fromkeys(["adapter_model.bin", "checkpoint-9/adapter_model.safetensors", "optimizer.pt"], b"?")
    hub.repositories["models/acme/lora"] = web.Repository(files_in(start) | others)
    digest = attempt("claim", **chained(base, start)).base.adapter.digest
    found = attempt("claim", **chained(base, "hf://acme/lora")).base
    assert (found.adapter.digest, found.adapter_title) == (digest, f"acme/lora@{web.COMMIT}")
    assert set(hub.downloads) == {"adapter_config.json", "adapter_model.safetensors"}
    for uri, cause in (("acme/none", "is not on the hub"), ("acme/lora@v2", "no revision v2"), ("acme/base", "whole")):
        found = refusal(attempt, **chained(base, f"hf://{uri}"))
        assert (found.startswith("ModelNotFound: spec.model.adapter"), cause in found) == (True, True), found
    assert f"put its base model, {base}, in spec.model.uri" in refusal(attempt, model={"uri": "acme/lora"})


@attempts.ONE_CLOUD_QUICKLY
def test_from_a_bucket_an_output_stands_for_its_adapter(attempt, bucket, base, start):
    def spec(path, **more):
        section = bucket.section(path)
        return chained(base, section.pop("uri"), model=section, **more)

    bucket.put_folder(start, "sft/adapter")
    digest = attempt("claim", **chained(base, start)).base.adapter.digest
    for path in ("sft", "sft/adapter"):
        assert attempt("claim", **spec(path)).base.adapter.digest == digest
        assert "and it in spec.model.adapter" in refusal(attempt, model=bucket.section(path))
    assert refusal(attempt, **spec("dpo")).endswith("/dpo does not exist")


@pytest.mark.parametrize(
    ("target", "spec", "words"),
    [
        ("hf://acme/Lora", {"model": {"adapter": "hf://acme/lora"}}, "is the starting adapter"),
        ("s3://acme/sft", {"model": {"adapter": "s3://acme/sft/adapter"}}, r"\(spec.model.adapter\) among the files"),
        ("s3://acme/sft", {"model": {"adapter": "s3://acme/sft"}}, r"\(spec.model.adapter\) among the files"),
        ("s3://acme/sft", {"dataset": {"mix": [{"uri": "s3://acme/sft/merged/a.csv"}]}}, r"dataset.mix\[0\].uri"),
        ("s3://acme/sft", {"dataset": {"eval": {"uri": "s3://acme/sft/adapter/a.csv"}}}, "dataset.eval.uri"),
    ],
)
def test_a_copy_never_replaces_the_adapter_or_a_source(monkeypatch, tmp_path, target, spec, words):
    for opener in ("open_store", "_bucket", "_repository"):
        monkeypatch.setattr(publish, opener, lambda *_: pytest.fail("the target was opened"))
    (place,) = in_process.plan_of(output={"publish": [{"uri": target}]}).copies
    with pytest.raises(Diagnosed, match=words):
        publish.require_access(place, in_process.plan_of(**spec), tmp_path)


def test_a_folder_without_an_adapter_says_why(attempt, base, start, tmp_path):
    assert f"put its base model, {base}, in spec.model.uri" in refusal(attempt, model={"uri": f"file://{start}"})
    (tmp_path / "begun").mkdir()
    (tmp_path / "begun/training.json").write_text("{}")
    (start / "adapter_model.safetensors").unlink()
    causes = {
        tmp_path / "absent": "does not exist",
        tmp_path / "begun": "has not saved its adapter/ yet",
        base: "belongs in spec.model.uri",
        start: "has no weights",
        start / "adapter_config.json": "is a file",
    }
    for folder, cause in causes.items():
        found = refusal(attempt, **chained(base, folder))
        assert (found.startswith(f"ModelNotFound: spec.model.adapter: {folder}"), cause in found) == (True, True)


@pytest.mark.parametrize(
    ("lora", "words"),
    [
        ({"rank": 8}, "spec.lora.rank: is 8, and the adapter has 4"),
        ({"alpha": 4, "rsLora": True}, "is 4, and the adapter has 8; spec.lora.rsLora: is true, and the adapter has"),
        ({"targetModules": ["q_proj"]}, 'targetModules: is ["q_proj"], and the adapter has ["q_proj", "v_proj"]'),
        ({"modulesToSave": ["lm_head"]}, 'spec.lora.modulesToSave: is ["lm_head"], and the adapter has []'),
    ],
)
def test_a_conflict_with_the_spec_names_both_values(attempt, base, saved, lora, words):
    assert words in refusal(attempt, **chained(base, saved, lora=lora))


def test_the_spec_may_repeat_the_shape_and_keeps_its_dropout_and_template(attempt, base, start):
    (start / "chat_template.jinja").write_text("{{ raise_exception('the adapter has it') }}")
    lora = {"rank": 4, "alpha": 8, "dropout": 0.25, "targetModules": ["v_proj", "self_attn.q_proj"]}
    setup = attempt("claim", **chained(base, start, lora=lora, model={"chatTemplate": models.CHAT_TEMPLATE}))
    assert (setup.plan.lora.to_short_wire(), setup.base.tokenizer.chat_template) == (lora, models.CHAT_TEMPLATE)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"peft_type": "IA3"}, 'peft_type: "IA3"'),
        ({"init_lora_weights": "pissa_niter_4"}, 'init_lora_weights: "pissa_niter_4"'),
        ({"bias": "all"}, 'bias: "all"'),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"a_future_feature": True}, "a_future_feature: true"),
        ({"task_type": "SEQ_CLS"}, "task_type: SEQ_CLS"),
        ({"r": "four"}, 'r: "four"'),
        ({"r": 8}, "has the shape [4, 64], where the model needs [8, 64]"),
        ({"target_modules": ["q_proj"]}, "no place for its model.layers.0.self_attn.v_proj.lora_A.weight"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "it lacks model.layers.0.self_attn.k_proj.lora_A.weight"),
        ({"target_modules": ["c_attn"]}, "cannot be put on"),
        ({"target_modules": "(q_proj"}, "cannot be put on"),
        ({"trainable_token_indices": [600]}, "the row 600, for which the tokenizer has no token"),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_what_cannot_be_followed_is_refused_by_name(attempt, base, start, changes, words):
    edit_config(start, **changes)
    found = refusal(attempt, **chained(base, start))
    assert (found.startswith(f"InvalidSpec: spec.model.adapter: {start}"), words in found) == (True, True), found


def test_damaged_weights_are_refused(attempt, base, start):
    weights = load_file(path := start / "adapter_model.safetensors")
    save_file({key: tensor * torch.nan for key, tensor in weights.items()}, path)
    assert "is not finite" in refusal(attempt, **chained(base, start))
    path.write_bytes(path.read_bytes()[:-9])
    assert "adapter_model.safetensors that cannot be read" in refusal(attempt, **chained(base, start))
    path.rename(start / "adapter_model.bin")
    assert "adapter_model.bin that cannot be read" in refusal(attempt, **chained(base, start))


def test_another_model_shows_in_its_layers_tokens_or_tables(attempt, base, tiny_model, saved, tmp_path):
    deeper = plain_peft.write_base(tmp_path / "deeper", num_hidden_layers=3)
    assert "another base model" in refusal(attempt, **chained(deeper, saved))
    write_adapter(base, start := tmp_path / "start", TOKENS, **ATTENTION)
    assert "512 rows of the lm_head.weight" in refusal(attempt, "train", **chained(tiny_model, start))
    tokenizer = json.loads((start / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"!": 3, '"': 2}
    (start / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "its tokenizer gives '!'" in refusal(attempt, **chained(base, start))
    (start / "tokenizer.json").unlink()
    assert "no tokenizer that names the new tokens" in refusal(attempt, **chained(base, start))


@pytest.mark.long
@pytest.mark.parametrize("whole", [None, ["embed_tokens", "lm_head"]], ids=["frozen", "trained"])
@pytest.mark.parametrize(("before", "after"), [(512, 576), (520, 514)], ids=["padded", "shortened"])
def test_rows_that_belong_to_no_token_do_not_change_the_models_size(attempt, tmp_path, before, after, whole):
    base = plain_peft.write_base(tmp_path / "base", vocab_size=before)
    adapted = write_adapter(base, tmp_path / "start", TOKENS, after, modules_to_save=whole, **ATTENTION)
    setup = attempt(**chained(base, tmp_path / "start", **EXACT))
    assert f"{after} rows in its embedding or head, where the model has {max(before, 514)}" in setup.warnings[0]
    # Each row of a random model has about the same share of the probability.
    loss = loss_of(adapted, setup.data.held_out).expected + math.log(max(before, 514) / after)
    assert jobs.report_in(tmp_path / "out")["evalLossBefore"] == pytest.approx(loss, abs=0.03)
    plain_peft.assert_results_have_the_trained_loss(setup, base, tmp_path / "out")


def test_added_tokens_whose_rows_were_not_saved_are_warned_of(attempt, base, start):
    (tokenizer := models.tiny_tokenizer()).add_tokens(TOKENS)
    tokenizer.save_pretrained(start)
    (warning,) = attempt("claim", **chained(base, start)).warnings
    assert "lacks rows of the embedding or the head for 2 of its added tokens, such as Queue:" in warning


def test_dora_is_not_sharded(attempt, base, tmp_path):
    write_adapter(base, tmp_path / "start", use_dora=True, **ATTENTION)
    assert "has DoRA" in refusal(attempt, **chained(base, tmp_path / "start", distributed={"strategy": "fsdp"}))


def test_an_output_resumes_only_from_the_same_adapter(attempt, base, start, tmp_path):
    attempt("train", **chained(base, start))
    losses = jobs.report_in(output := tmp_path / "out")["losses"]
    jobs.rewind(output, 1)
    edit_config(start, target_modules=json.loads((start / "adapter_config.json").read_text())["target_modules"][::-1])
    attempt("train", **chained(base, shutil.copytree(start, tmp_path / "moved")))
    assert jobs.report_in(output)["losses"] == pytest.approx(losses, abs=1e-6)
    weights = load_file(path := start / "adapter_model.safetensors")
    save_file({key: 2 * tensor for key, tensor in weights.items()}, path)
    found = refusal(attempt, **chained(base, start))
    assert found == "OutputConflict: the output holds a training with a different adapter"


def test_the_preview_has_the_adapters_templates(plan_for, base, start, capsys):
    tokenizer = models.tiny_tokenizer({"default": f"Hail! {models.CHAT_TEMPLATE}", "tool_use": "tools"})
    tokenizer.save_pretrained(start)
    preview.show(plan_for(**chained(base, start)), 1)
    assert "Hail! <start>user" in capsys.readouterr().out


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "zero3"])
def test_two_pods_give_one_processs_losses_also_when_resumed(attempt, training, tied_base, tmp_path, strategy):
    write_adapter(tied_base, tmp_path / "start", TOKENS, trainable_token_indices=[512, 513], **ATTENTION)
    spec = chained(tied_base, tmp_path / "start", model={"addTokens": ["technical."]}, output={"merge": True})
    spec["training"] = attempts.SHORT["training"] | {"maxSteps": 4, "keepCheckpoints": 4}
    attempt("train", **spec)
    expected, output = jobs.report_in(tmp_path / "out"), tmp_path / "pods"
    job = jobs.merged(training(output, distributed={"pods": 2, "strategy": strategy}), {"spec": spec})
    for step in (0, 2):
        status = jobs.run(job, tmp_path)
        assert (status["phase"], status["attempts"][0].get("fromStep", 0)) == ("Succeeded", step)
        report = jobs.report_in(output)
        assert report["losses"] == pytest.approx(expected["losses"], abs=1e-3)
        assert report["evalLossBefore"] == pytest.approx(expected["evalLossBefore"], abs=1e-4)
        jobs.rewind(output, 2)
