"""The loader gives the weights that transformers and bitsandbytes give, from files in each format."""

import json

import bitsandbytes as bnb
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from qlorajob.api.spec import Quantization
from qlorajob.sizing import memory
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import base_model, loading, quantization
from tests.support import families, in_process, jobs, models

TOKENS = torch.arange(2, 30)[None]
SHORT = {"epochs": None, "maxSteps": 3, "batchSize": 8}


def loader_of(folder, **spec):
    plan = in_process.plan_of(model={"uri": f"file://{folder}"}, **spec)
    return loading.ModelLoader(plan, base_model.inspect(plan, None), torch.float32, in_process.CPU)


def rewrite(folder, change, **config):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return folder


@pytest.mark.parametrize("family", families.FAMILIES)
def test_in_16_bits_a_model_gives_the_logits_that_transformers_loads(tmp_path, family):
    folder = families.write(family, tmp_path)
    expected = families.published_class(family).from_pretrained(folder)(input_ids=TOKENS).logits
    assert in_process.load(folder, quantization={"bits": 16})(input_ids=TOKENS).logits.allclose(expected, atol=1e-5)


@pytest.mark.parametrize("settings", [Quantization(), Quantization(type="fp4", double_quant=False)])
@pytest.mark.parametrize("shape", [(6, 64, 96), (33, 47)])
def test_quantising_in_pieces_gives_bitsandbytes_own_numbers(monkeypatch, settings, shape):
    monkeypatch.setitem(memory.QUANTISED_AT_ONCE, "cpu", 640)
    weight = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    packed, state = bnb.functional.quantize_4bit(
        weight.flatten(), quant_type=settings.type, compress_statistics=settings.double_quant
    )
    ours, expected = (
        quantization.quantize(weight, settings, torch.float32, in_process.CPU),
        bnb.functional.dequantize_4bit(packed, state).view(shape),
    )
    assert (ours.data.equal(packed), ours.dense().equal(expected)) == (True, True)
    assert len(shape) == 2 or ours.dense(slice(2, 5)).equal(expected[2:5])


def in_fp8(weights, block=(48, 32)):
    """As DeepSeek stores them. No width here is a multiple of 48, and neither is its kv_a_proj's of 128."""
    stored, meant = dict(weights), dict(weights)
    for key in (key for key in weights if "proj" in key and weights[key].ndim == 2):
        rows = [row.split(block[1], 1) for row in weights[key].split(block[0])]
        scales = torch.tensor([[part.abs().max() / 448 for part in row] for row in rows])
        spread = torch.kron(scales, torch.ones(block))[: len(weights[key]), : weights[key].shape[1]]
        stored[key], stored[f"{key}_scale_inv"] = (weights[key] / spread).to(torch.float8_e4m3fn), scales
        meant[key] = (stored[key].float() * spread).bfloat16().float()
    return stored, meant


def in_mxfp4(weights):
    """As OpenAI stores them: outputs by inputs, two E2M1 numbers in a byte, and a power of two for each 32."""
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    stored, meant, generator = dict(weights), dict(weights), torch.Generator().manual_seed(0)
    for key in (key for key in weights if key.endswith("_proj")):
        experts, inputs, outputs = stored.pop(key).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32), generator=generator)
        powers = torch.randint(-6, -3, codes.shape[:-1], generator=generator)
        stored[f"{key}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        stored[f"{key}_scales"] = (powers + 127).to(torch.uint8)
        meant[key] = (values[codes] * 2.0 ** powers[..., None]).flatten(2).mT.contiguous()
    return stored, meant


@pytest.mark.parametrize(
    ("family", "encode", "settings"),
    [
        ("DeepSeek-V3", in_fp8, {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [48, 32]}),
        ("gpt-oss", in_mxfp4, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}),
    ],
    ids=["FP8", "MXFP4"],
)
def test_a_model_in_fp8_or_mxfp4_trains_and_merges_as_its_decoded_copy(training, tmp_path, family, encode, settings):
    for name, form, config in (("stored", 0, {"quantization_config": settings}), ("decoded", 1, {})):
        model = rewrite(families.write(family, tmp_path / name), lambda weights, at=form: encode(weights)[at], **config)
        job = training(tmp_path / f"{name}-out", model={"uri": f"file://{model}"}, training=SHORT)
        job["spec"]["output"] |= {"merge": True, "mergeInto": "original"}
        status = jobs.run(job, tmp_path)
        assert (status["phase"], status.library_warnings) == ("Succeeded", [])
    found, expected = (jobs.report_in(tmp_path / f"{name}-out") for name in ("stored", "decoded"))
    assert (found["losses"], found["quantisedShare"]) == (pytest.approx(expected["losses"]), expected["quantisedShare"])
    assert "quantization_config" not in (tmp_path / "stored-out/merged/config.json").read_text()
    adapted = models.logits_of(tmp_path / "decoded", tmp_path / "stored-out/adapter")
    assert models.logits_of(tmp_path / "stored-out/merged").allclose(adapted, atol=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_model_that_bitsandbytes_has_quantised_is_loaded_as_it_is_stored(tmp_path, bits):
    skipped = {"llm_int8_skip_modules": ["lm_head", "model.layers.0.mlp"]}
    settings = transformers.BitsAndBytesConfig(load_in_4bit=bits == 4, load_in_8bit=bits == 8, **skipped)
    original = families.write("Llama", tmp_path / "original")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(original, quantization_config=settings, device_map="cpu")
    theirs.save_pretrained(tmp_path / "stored")
    models.tiny_tokenizer().save_pretrained(tmp_path / "stored")
    assert len(loader_of(tmp_path / "stored").deferred) == 11
    found = in_process.load(tmp_path / "stored").train()(input_ids=TOKENS).logits
    assert found.allclose(theirs.train()(input_ids=TOKENS).logits, atol=1e-5)


def test_experts_that_are_stored_one_by_one_in_4_bits_are_each_decoded_and_held_in_4_bits(tmp_path):
    """transformers 4 wrote such files."""
    meant = {}

    def in_nf4(weights):
        for key in [key for key in weights if key.endswith("_proj.weight")]:
            weights[key], state = bnb.functional.quantize_4bit(weights[key], quant_type="nf4")
            weights |= {f"{key}.{part}": each.clone() for part, each in state.as_dict(packed=True).items()}
            meant[key] = bnb.functional.dequantize_4bit(weights[key], state)
        return weights

    settings = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    loader = loader_of(rewrite(families.write("Qwen3-MoE", tmp_path), in_nf4, quantization_config=settings))
    packed = loader.quantized(loader.deferred[-1])
    expected = torch.stack([meant[f"model.layers.1.mlp.experts.{number}.down_proj.weight"] for number in range(4)])
    assert (packed.data.nbytes, packed.dense().allclose(expected, atol=1e-6)) == (expected.numel() // 2, True)


def test_pickled_weights_load_too(tmp_path):
    folder = families.write("Mixtral", tmp_path)
    expected = in_process.load(folder)(input_ids=TOKENS).logits
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert in_process.load(folder)(input_ids=TOKENS).logits.equal(expected)


def without(part):
    return lambda weights: {key: each for key, each in weights.items() if part not in key}


@pytest.mark.parametrize(
    ("change", "config", "words"),
    [
        (without("1.self_attn.k_proj"), {}, "lack 1 of its layers, such as model.layers.1.self_attn.k_proj"),
        (without("experts.3."), {}, "[3, 128, 64] in the files, and [4, 128, 64] by config.json"),
        (without("experts.3.up_proj"), {}, "model.layers.0.mlp.experts.gate_up_proj"),
        (dict, {"vocab_size": 600}, "has the shape [512, 64] in the files"),
        (lambda weights: without("scale_inv")(in_fp8(weights)[0]), {}, "cannot be decoded"),
        (lambda weights: {key: each.to(torch.int8) for key, each in weights.items()}, {}, "stored as integers"),
    ],
    ids=["a layer", "an expert", "half an expert", "another shape", "no scales", "integers"],
)
def test_files_that_are_not_the_configs_model_are_refused(tmp_path, change, config, words):
    with pytest.raises(Diagnosed) as raised:
        in_process.load(rewrite(families.write("Qwen3-MoE", tmp_path), change, **config))
    assert (raised.value.reason, words in str(raised.value)) == ("InvalidSpec", True), raised.value


def test_a_head_that_the_files_lack_is_drawn_at_random_with_a_warning(training, tmp_path):
    model = rewrite(families.write("Llama", tmp_path / "model"), without("lm_head"))
    status = jobs.run(training(tmp_path / "out", model={"uri": f"file://{model}"}, training=SHORT), tmp_path)
    assert status["result"]["warnings"] == [
        "The model's files lack lm_head.weight, so those weights were drawn at random."
    ]
