"""Each family of models trains as the plain libraries would train it, and what is written loads in them."""

import re
import warnings

import bitsandbytes.functional as bnb
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.encoder import Encoder
from tests.support import families, in_process, jobs, models

STEPS, BATCH, RATE = 3, 8, 0.01
SEVEN = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
LLAMA = " ".join(SEVEN)
ATTENTION = "q_proj k_proj v_proj o_proj"
EXPERTS = "experts.gate_up_proj experts.down_proj"
LATENT = "q_a_proj q_b_proj kv_a_proj_with_mqa kv_b_proj o_proj gate_proj up_proj down_proj"
DELTA_NET = "in_proj_qkv in_proj_z in_proj_b in_proj_a out_proj"
PACKED, PADDED = ["fused 4-bit layers", "a chunked loss", "packing"], ["fused 4-bit layers", "a chunked loss"]
GROUPED = ["grouped experts"]

# For each family: the layers that are quantised, which are those that `all-linear` adapts, and the CPU's fast paths.
TABLE = {
    "Llama": (LLAMA, PACKED),
    "Qwen3": (LLAMA, PACKED),
    "Qwen3-MoE": (f"{ATTENTION} {EXPERTS}", GROUPED + PACKED),
    "Mixtral": (f"{ATTENTION} {EXPERTS}", GROUPED + PACKED),
    "gpt-oss": (f"{ATTENTION} {EXPERTS}", GROUPED + PADDED),
    "DeepSeek-V3": (f"{LATENT} {EXPERTS}", GROUPED + PACKED),
    "GLM-4.5": (f"{LLAMA} {EXPERTS}", GROUPED + PACKED),
    "Llama 4": (f"{LLAMA} {EXPERTS}", GROUPED + PADDED),
    "Gemma 2": (LLAMA, PADDED),
    "Gemma 3": (LLAMA, PACKED),
    "Phi-3": ("qkv_proj o_proj gate_up_proj down_proj", PACKED),
    "Mistral 3": (LLAMA, PACKED),
    "Qwen3.5": (f"{LLAMA} {DELTA_NET}", PADDED),
    "Qwen3.5-MoE": (f"{LLAMA} {DELTA_NET} {EXPERTS}", GROUPED + PADDED),
    "Qwen2.5-VL": (LLAMA, PACKED),
    "Granite 4 (Mamba hybrid)": (f"{ATTENTION} in_proj input_linear output_linear {EXPERTS}", GROUPED + PADDED),
    "Falcon-H1 (Mamba hybrid)": (f"{LLAMA} in_proj", PADDED),
}


def kind_of(name):
    return re.search(r"(experts\.(?=\w+$))?\w+$", name.replace("shared_experts", "shared"))[0]


def in_four_bits(family, folder):
    """Load the published class, and round the table's layers of its language model as bitsandbytes does."""
    model = families.published_class(family).from_pretrained(folder, dtype=torch.float32)
    rounded = 0
    for name, weight in model.get_decoder().named_parameters():
        if weight.ndim > 1 and kind_of(name.removesuffix(".weight")) in TABLE[family][0].split():
            packed, state = bnb.quantize_4bit(weight.data, quant_type="nf4", compress_statistics=True)
            weight.data = bnb.dequantize_4bit(packed, state)
            rounded += weight.numel()
    return model, rounded / model.num_parameters()


def shapes_in(folder):
    return {key: tensor.shape for path in folder.glob("*.safetensors") for key, tensor in load_file(path).items()}


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    plan, folder = in_process.plan_of(dataset={"uri": f"file://{jobs.TICKETS}"}), tmp_path_factory.mktemp("x") / "data"
    preparation.prepare(plan.source, plan.dataset, Encoder(models.tiny_tokenizer(), 2048), folder)
    return examples.load(folder, 0.1, 42).train


@pytest.mark.parametrize("family", TABLE)
def test_a_family_trains_as_in_a_plain_loop_and_its_results_load(training, tickets, tmp_path, family):
    base, out = families.write(family, tmp_path / "base"), tmp_path / "out"
    settings = {"epochs": None, "maxSteps": STEPS, "batchSize": BATCH, "microBatchSize": 4, "learningRate": RATE}
    job = training(out, model={"uri": f"file://{base}"}, training=settings)
    job["spec"]["output"] |= {"merge": True, "mergeInto": "dequantized"}
    status = jobs.run(job, tmp_path)
    assert (status["phase"], status.library_warnings) == ("Succeeded", []), status.get("failure")
    report, (layers, fast_paths) = jobs.report_in(out), TABLE[family]
    assert (report["optimisations"], report["warnings"]) == (fast_paths, [])
    for key in ("quantisedLayers", "adaptedLayers"):
        assert {*map(kind_of, report[key])} == set(layers.split())

    model, share = in_four_bits(family, base)
    assert report["quantisedShare"] == pytest.approx(share, abs=1e-4)
    transformers.set_seed(42)
    config = peft.LoraConfig.from_pretrained(out / "adapter")
    config.inference_mode = False
    plain = models.train_plainly(peft.get_peft_model(model, config), tickets, BATCH, STEPS, RATE)
    assert report["losses"] == pytest.approx(plain, abs=2e-4)

    with warnings.catch_warnings(action="error"):  # PEFT only warns of keys that it misses
        adapted = peft.PeftModel.from_pretrained(in_four_bits(family, base)[0], out / "adapter")
    saved = load_file(out / "adapter/adapter_model.safetensors")
    assert peft.get_peft_model_state_dict(adapted).keys() == saved.keys()
    assert not [key for key in saved if re.search(r"vis|projector|router|\.gate\.|expert_gate", key)]
    assert all(tensor.any() for tensor in saved.values())

    merged, tokens = families.published_class(family).from_pretrained(out / "merged"), torch.arange(2, 30)[None]
    assert shapes_in(out / "merged") == shapes_in(base)
    assert merged(input_ids=tokens).logits.allclose(adapted(input_ids=tokens).logits, atol=1e-4)
    assert report["exportChecks"]["mergedLoss"] == pytest.approx(report["evalLossAfter"], rel=1e-4)


def test_the_docs_table_of_families_is_this_one():
    lines = ["| Family | Class | Quantised, and adapted by `all-linear` | Packed |", "|---|---|---|---|"]
    for family, (layers, fast_paths) in TABLE.items():
        names = layers.replace(LLAMA, "the seven").replace(ATTENTION, "attention").replace(EXPERTS, "experts")
        names = re.sub(r"\w+_\w+", r"`\g<0>`", names).replace(" ", ", ").replace("the, ", "the ")
        packed = "yes" if "packing" in fast_paths else "no"
        lines.append(f"| {family} | `{families.FAMILIES[family][0]}` | {names} | {packed} |")
    table = "\n".join(lines)
    assert TABLE.keys() == families.FAMILIES.keys()
    assert f"\n{table}\n\n" in (jobs.ROOT / "docs/models.md").read_text(), f"docs/models.md needs:\n{table}"
