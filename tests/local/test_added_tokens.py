"""`spec.model.addTokens` trains the new rows alone, and the plain libraries load what is written."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.support import attempts, families, in_process, jobs, models, plain_peft
from tests.support.plain_peft import EXACT, loss_of, refusal

attempt = attempts.attempt
TOKENS = ["Queue:", "Priority:"]
IDS = [512, 513]
BOTH = ["embed_tokens", "lm_head"]


def long(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.long)


def adding(base, tokens=TOKENS, /, **spec):
    return jobs.merged({"model": {"uri": f"file://{base}", "addTokens": tokens}}, spec)


def tables_of(model):
    return [layer.weight.detach() for layer in (model.get_input_embeddings(), model.get_output_embeddings())]


def with_first_rows(base):
    """Return the model in which each new token's rows are the mean of its old pieces'."""
    model, tokenizer = plain_peft.model_in(base), transformers.AutoTokenizer.from_pretrained(base)
    model.resize_token_embeddings(max(len(tables_of(model)[0]), len(tokenizer) + 2))
    for table in tables_of(model):
        table[len(tokenizer) :][:2] = torch.stack([table[tokenizer.encode(token)].mean(0) for token in TOKENS])
    return model


@pytest.mark.parametrize(
    ("changes", "whole"),
    [
        pytest.param({}, [], id="untied"),
        pytest.param({"tie_word_embeddings": True}, [], id="tied"),
        long({"vocab_size": 520}, ["lm_head"], name="spare rows and a whole head"),
        long({"vocab_size": 513, "tie_word_embeddings": True}, [], name="one spare row"),
        long({}, BOTH, name="whole tables"),
        long({"tie_word_embeddings": True}, BOTH, name="tied, whole tables"),
        long({"tie_word_embeddings": True}, ["embed_tokens"], name="tied, a whole embedding"),
    ],
)
def test_only_the_new_rows_are_trained_and_the_results_load(attempt, tmp_path, changes, whole):
    base, output = plain_peft.write_base(tmp_path / "base", **changes), tmp_path / "out"
    setup, first = attempt(**adding(base, **EXACT, lora={"modulesToSave": whole})), with_first_rows(base)
    report, examples = jobs.report_in(output), setup.data.held_out
    assert (report["evalLossBefore"], report["warnings"]) == (loss_of(first, examples), [])
    assert ("a chunked loss" in report["optimisations"]) == ("lm_head" not in whole)
    assert set(IDS) < set(examples[0].tokens[examples[0].supervised])
    plain_peft.assert_results_have_the_trained_loss(setup, base, output)
    assert report["evalLossAfter"] == loss_of(
        peft.AutoPeftModelForCausalLM.from_pretrained(output / "adapter"), examples
    )

    merged = plain_peft.model_in(output / "merged")
    assert merged.config.vocab_size == max(changes.get("vocab_size", 0), 514)
    assert merged.config.tie_word_embeddings == (changes.get("tie_word_embeddings", False) and not whole)
    for name, before, after in zip(BOTH, tables_of(first), tables_of(merged), strict=True):
        changed = (before != after).any(1).nonzero().flatten().tolist()
        assert set(IDS) < set(changed) if name in whole else changed == IDS
        assert not before[IDS].allclose(after[IDS], atol=1e-3)
    for result in ("adapter", "merged"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(output / result)
        assert tokenizer.decode(tokenizer.encode("Queue:Priority:"), skip_special_tokens=True) == "Queue:Priority:"
        assert tokenizer.encode("Queue:Priority:") == IDS


@pytest.mark.parametrize(
    "family", ["Gemma 3", *(long(name, name=name) for name in ("Mistral 3", "Qwen3.5", "Mixtral"))]
)
def test_a_familys_config_and_tables_grow(attempt, tmp_path, family):
    base = families.write(family, tmp_path / "base")
    setup = attempt(**adding(base, **EXACT))
    assert jobs.report_in(tmp_path / "out")["evalLossBefore"] == loss_of(with_first_rows(base), setup.data.held_out)
    plain_peft.assert_results_have_the_trained_loss(setup, base, tmp_path / "out")


@pytest.mark.long
def test_a_heads_bias_grows_as_in_transformers(attempt, tmp_path):
    model = transformers.PhiForCausalLM(transformers.PhiConfig(**in_process.SMALL, intermediate_size=64))
    model.lm_head.bias.data.normal_(1)
    model.save_pretrained(base := tmp_path / "base")
    models.tiny_tokenizer().save_pretrained(base)
    examples, output = attempt(**adding(base, **EXACT)).data.held_out, tmp_path / "out"
    for result in (
        peft.AutoPeftModelForCausalLM.from_pretrained(output / "adapter"),
        plain_peft.model_in(output / "merged"),
    ):
        assert jobs.report_in(output)["evalLossAfter"] == loss_of(result, examples)


def test_a_resumed_training_in_four_bits_keeps_its_rows_and_its_tokens(attempt, tiny_model, tmp_path):
    attempt("train", **adding(tiny_model))
    weights = load_file(path := tmp_path / "out/adapter/adapter_model.safetensors")
    jobs.rewind(tmp_path / "out", 1)
    attempt(**adding(tiny_model))
    torch.testing.assert_close(load_file(path), weights)
    assert [len(rows) for key, rows in weights.items() if "lora" not in key] == [2, 2]
    assert refusal(attempt, **adding(tiny_model, [*TOKENS, "<new>"])).endswith("a training with a different addTokens")


def test_tokens_that_are_there_already_or_never_used_are_warned_of(attempt, tiny_model):
    setup = attempt("train", **adding(tiny_model, ["<end>", " the", "Queue:", "<order>"]))
    assert setup.base.tokenizer.get_added_vocab() == {"<start>": 0, "<end>": 1, "Queue:": 512, "<order>": 513}
    assert "has '<end>', ' the' of spec.model.addTokens already" in setup.warnings[0]
    assert setup.warnings[1].startswith("The data never has <order> of")


def test_a_token_that_the_template_mentions_is_not_quoted(attempt, tiny_model, tmp_path):
    rows = (json.dumps({"prompt": f"Order {number}?", "completion": f"<order>{number}"}) for number in range(20))
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    spec = {"model": {"chatTemplate": f"Begin with <order>. {models.CHAT_TEMPLATE}"}}
    setup = attempt(
        "claim", **adding(tiny_model, ["<order>"], dataset={"uri": f"file://{tmp_path}/rows.jsonl"}, **spec)
    )
    example = setup.data.train[0]
    assert (example.tokens[example.supervised][0], setup.warnings) == (512, [])


@pytest.mark.parametrize(
    ("changes", "tokens", "lora", "words"),
    [
        ({}, ["café"], {}, "'café' cannot be added, as the tokenizer would write it as 'caf\ufffd'"),
        ({}, ["é"], {}, "uses that spelling for other text"),
        ({}, TOKENS, {"targetModules": ["q_proj", "lm_head"]}, "in lm_head, which has LoRA"),
        ({"tie_word_embeddings": True}, TOKENS, {"modulesToSave": ["lm_head"]}, "must hold embed_tokens too"),
        ({"vocab_size": 520, "pad_token_id": 513}, TOKENS, {}, "which is the model's pad_token_id"),
    ],
    ids=["a byte's letter", "a byte", "LoRA on the head", "half of a tie", "a reserved row"],
)
def test_what_cannot_work_is_refused_before_the_weights_are_read(attempt, tmp_path, changes, tokens, lora, words):
    found = refusal(attempt, **adding(plain_peft.write_base(tmp_path / "base", **changes), tokens, lora=lora))
    assert (found.startswith("InvalidSpec: spec.model.addTokens"), words in found) == (True, True), found


def test_an_encoder_decoder_model_is_refused(attempt, tiny_t5):
    assert "encoder-decoder" in refusal(attempt, **adding(tiny_t5, lora={"modulesToSave": ["shared", "lm_head"]}))


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "zero3"])
@pytest.mark.parametrize(
    ("tied", "whole"), [(False, []), (True, []), (False, ["embed_tokens"])], ids=["rows", "tied", "a whole embedding"]
)
def test_each_strategy_gives_one_processs_losses_also_when_resumed(attempt, training, tmp_path, strategy, tied, whole):
    tokens = [*TOKENS, *(f"<{number}>" for number in range(30))]  # ZeRO-3 would keep fewer rows gathered
    base = plain_peft.write_base(tmp_path / "base", tie_word_embeddings=tied)
    spec = adding(base, tokens, lora={"modulesToSave": whole}, output={"merge": True})
    spec["training"] = attempts.SHORT["training"] | {"maxSteps": 4, "keepCheckpoints": 4}
    attempt("train", **spec)
    losses, output = jobs.report_in(tmp_path / "out")["losses"], tmp_path / "ranks"
    job = jobs.merged(training(output, distributed={"processesPerPod": 2, "strategy": strategy}), {"spec": spec})
    for step in (0, 2):
        status = jobs.run(job, tmp_path)
        assert (status["phase"], status["attempts"][0].get("fromStep", 0)) == ("Succeeded", step)
        assert jobs.report_in(output)["losses"] == pytest.approx(losses, abs=1e-3)
        assert "a chunked loss" in jobs.report_in(output)["optimisations"]
        jobs.rewind(output, 2)
