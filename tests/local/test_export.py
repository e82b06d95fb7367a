"""What a job writes is the model that it trained: the merge, its checks, and a finished output that is run again."""

import json
import shutil

import bitsandbytes as bnb
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.export import checks, merge, reloading
from qlorajob_trainer.models import base_model, identity
from tests.support import in_process, jobs, models

SMALL = {"vocab_size": 512, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 64}
TIED = transformers.LlamaConfig(**SMALL, intermediate_size=64, tie_word_embeddings=True)
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


@pytest.fixture(autouse=True)
def plain_four_bits(monkeypatch):
    """On a CPU with AVX512-BF16, bitsandbytes would run the models that the merges are held against in bf16."""
    monkeypatch.setattr(bnb.nn.modules, "has_avx512bf16", lambda: False)


@pytest.mark.parametrize("into", ["original", "dequantized"])
@pytest.mark.parametrize(
    ("config", "lora"),
    [
        (transformers.GPT2Config(**SMALL), {"target_modules": "all-linear", "use_dora": True}),
        (TIED, {"modules_to_save": ["lm_head"]}),
        (TIED, {"target_modules": ["embed_tokens", "o_proj"]}),
        (TIED, {"trainable_token_indices": {"model.embed_tokens": [2, 5]}}),
        (transformers.T5Config(**SMALL, d_ff=64, decoder_start_token_id=0), {"target_modules": "all-linear"}),
    ],
    ids=["transposed weights", "tied head", "tied embedding", "tied rows", "encoder-decoder"],
)
def test_a_merge_in_many_shards_matches_its_base_plus_the_adapter(plan_for, tmp_path, config, lora, into):
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    stored, saved, merged = tmp_path / "base", tmp_path / "adapter", tmp_path / "merged"
    (original := kind.from_config(config, dtype=torch.bfloat16)).save_pretrained(stored, max_shard_size="50KB")
    models.tiny_tokenizer().save_pretrained(stored)
    adapted = peft.get_peft_model(original.float(), peft.LoraConfig(**lora))
    for weight in adapted.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * weight.requires_grad
    adapted.save_pretrained(saved, save_embedding_layers=False)
    plan = plan_for(model={"uri": f"file://{stored}"})
    base, options = base_model.inspect(plan, None), {}
    streamed = reloading.StreamedModel(plan, base, torch.float32, in_process.CPU)
    streamed.add_adapter(saved)
    streamed.is_quantized = into == "dequantized"
    if into == "dequantized":
        options = {"quantization_config": transformers.BitsAndBytesConfig(**NF4), "device_map": "cpu"}

    merged.mkdir()
    planned = merge.Merge(streamed.loader, streamed.model)
    planned.write(streamed, saved, merged, in_fp32=True, shard_bytes=20_000)
    merge.write_companions(base, saved, merged, in_fp32=True, untied=planned.unties)

    assert len(list(merged.glob("*.safetensors"))) > 2
    assert models.adapter_changes_logits(stored, saved)
    assert models.logits_of(merged).allclose(models.logits_of(stored, saved, **options), atol=1e-4)


@pytest.fixture(scope="module")
def coarse_model(tmp_path_factory):
    """Its weights are so large that quantising them makes it another model, which the adapter then fits."""
    return models.write_tiny_model(tmp_path_factory.mktemp("coarse"), initializer_range=0.6)


@pytest.fixture(scope="module")
def merging(training, coarse_model):
    def make(folder, **spec):
        job = training(folder, model={"uri": f"file://{coarse_model}"}, training={"epochs": 16, "learningRate": 0.015})
        return jobs.merged(job, {"spec": jobs.merged({"output": {"merge": True}}, spec)})

    return make


@pytest.fixture(scope="module")
def finished(merging, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    status = jobs.run(merging(folder / "out"), folder)
    assert (status["phase"], status.library_warnings) == ("Succeeded", [])
    return folder / "out"


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def results_in(output):
    return [*output.glob("adapter/*"), *output.glob("merged/*")]


def contents_of(output):
    return {path.relative_to(output): path.read_bytes() for path in results_in(output) if path.suffix != ".md"}


def test_by_default_the_better_weights_are_merged_into_and_the_report_shows_it(finished, coarse_model):
    report = jobs.report_in(finished)
    found = report["exportChecks"]
    assert (found["mergedInto"], found["heldOut"], found["examples"]) == ("dequantized", True, 16)
    assert [found["trainedLoss"], found["adapterLoss"], found["mergedLoss"]] == pytest.approx(
        [report["evalLossAfter"]] * 3, rel=1e-3
    )
    assert found["originalLoss"] > 1.05 * found["trainedLoss"]
    in_4_bits = {"quantization_config": transformers.BitsAndBytesConfig(**NF4), "device_map": "cpu"}
    trained = models.logits_of(coarse_model, finished / "adapter", **in_4_bits)
    assert models.logits_of(finished / "merged").allclose(trained, atol=1e-2)


def test_the_original_weights_can_be_asked_for_afterwards_and_their_cost_is_told(merging, output, coarse_model):
    expected = jobs.report_in(output)["exportChecks"]["originalLoss"]
    status = jobs.run(merging(output, output={"mergeInto": "original"}), output.parent)
    found = jobs.report_in(output)["exportChecks"]
    assert ("fromStep" in status["attempts"][0], found["mergedInto"]) == (False, "original")
    assert found["mergedLoss"] == pytest.approx(expected, rel=1e-3)
    assert status["result"]["warnings"][0].startswith(f"merged/ has a loss of {found['mergedLoss']:.4f}, where")
    assert models.logits_of(output / "merged").allclose(models.logits_of(coarse_model, output / "adapter"), atol=1e-2)


# Python runs this in each of the job's processes, before anything else.
DAMAGE = """
import pathlib, safetensors.torch as files

def save_file(tensors, path, *more, save=files.save_file, **options):
    folder = pathlib.Path(path).parent.name
    {}
    save(tensors, path, *more, **options)

files.save_file = save_file
"""


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (
            "if folder == 'merged': tensors = {k: t.flip(0) if 'o_proj' in k else t for k, t in tensors.items()}",
            "merged/ is not the model that was trained: its loss is",
        ),
        pytest.param(
            "if folder == 'merged': tensors = {k: t for k, t in tensors.items() if 'lm_head' not in k}",
            "merged/ is not the model that was trained",
            marks=pytest.mark.long,
        ),
        (
            "if folder == 'adapter': tensors = {k: t * ('down_proj' not in k) for k, t in tensors.items()}",
            "adapter/ is not the model that was trained: its loss is",
        ),
    ],
    ids=["a flipped weight", "a missing weight", "a zeroed adapter"],
)
def test_an_export_that_is_damaged_as_it_is_written_fails_and_is_never_shown(merging, output, tmp_path, damage, words):
    jobs.rewind(output, 36)
    shutil.rmtree(output / "merged")
    (tmp_path / "sitecustomize.py").write_text(DAMAGE.replace("{}", damage))
    job = merging(output, pod={"env": [{"name": "PYTHONPATH", "value": str(tmp_path)}]})
    failure = jobs.run(job, tmp_path, warm=False)["failure"]
    assert (failure["reason"], words in failure["message"]) == ("ExportDamaged", True)
    assert not (output / "merged").exists()
    assert (output / "report.json").exists() == words.startswith("merged")


@pytest.mark.parametrize(
    ("raised", "reported"), [(Reason.INVALID_SPEC, "ExportDamaged"), (Reason.DATASET_INVALID, "DatasetInvalid")]
)
def test_a_result_is_blamed_for_its_own_files_and_not_for_the_data(raised, reported):
    with pytest.raises(Diagnosed) as found, checks.blaming("merged"):
        raise Diagnosed(raised, "a fault")
    assert found.value.reason == reported


def cut_short(output):
    with (output / "adapter/adapter_model.safetensors").open("r+b") as file:
        file.truncate(100)
    next(output.glob("merged/*.safetensors")).unlink()


def zero_a_weight(output):
    path = next(output.glob("merged/*.safetensors"))
    save_file(
        {key: tensor * ("down_proj" not in key) for key, tensor in load_file(path).items()}, path, {"format": "pt"}
    )


def cut_short_without_checksums(output):
    cut_short(output)
    (output / "checksums.json").unlink()


@pytest.mark.parametrize("damage", [cut_short, zero_a_weight, cut_short_without_checksums])
def test_a_finished_output_that_was_damaged_is_made_again(merging, finished, output, damage):
    damage(output)
    assert jobs.run(merging(output), output.parent)["phase"] == "Succeeded"
    ours, theirs = contents_of(output), contents_of(finished)
    assert [
        name for name in ours | theirs if ours.get(name) != theirs.get(name) and "adapter_config" not in name.name
    ] == []
    assert jobs.report_in(output)["exportChecks"] == pytest.approx(jobs.report_in(finished)["exportChecks"])


def test_a_whole_output_is_left_as_it_is_even_with_an_edited_card(merging, output):
    (output / "merged/README.md").write_text("Ours.")
    before = {path: path.stat().st_mtime_ns for path in [*results_in(output), output / "report.json"]}
    assert jobs.run(merging(output), output.parent)["phase"] == "Succeeded"
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_a_base_model_that_was_replaced_by_a_fine_tune_of_itself_does_not_resume(training, tmp_path):
    """Its embeddings are so large that the four samples of the file, which released fingerprints hold, lie in them."""
    model = models.write_tiny_model(tmp_path / "model", vocab_size=20_000)
    job = training(tmp_path / "out", model={"uri": f"file://{model}"}, training={"epochs": None, "maxSteps": 1})
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    jobs.rewind(tmp_path / "out", 1)
    recorded, weights = json.loads((tmp_path / "out/training.json").read_text()), load_file(model / "model.safetensors")
    weights["model.layers.1.self_attn.v_proj.weight"][7, 7] += 0.01
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    assert identity.of_files(model) == recorded["fingerprint"]["model"]
    failure = jobs.run(job, tmp_path)["failure"]
    assert (failure["reason"], "a different model" in failure["message"]) == ("OutputConflict", True)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_model_past_the_budget_is_still_known_by_each_of_its_tensors(tmp_path, name):
    weights = {f"layer{at}": torch.full([size], float(at)) for at, size in enumerate([90_000, 3, 5000, 64, 90_000])}

    def identity_of(changed):
        tensors = {key: tensor + (key == changed) / 7 for key, tensor in weights.items()}
        (save_file if name.endswith("safetensors") else torch.save)(tensors, tmp_path / name)
        return identity.of_tensors(tmp_path, budget=2**13)

    assert identity_of(None) == identity_of(None)
    assert len({identity_of(key) for key in [None, *weights]}) == 6
