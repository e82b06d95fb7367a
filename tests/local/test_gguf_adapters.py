"""The real llama.cpp, with the GGUF adapter, computes what PEFT computes. What it could not compute is refused."""

import copy
import dataclasses

import peft
import pytest
import torch
import transformers

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.export import reloading
from qlorajob_trainer.export.gguf.adapter_file import GgufAdapter
from qlorajob_trainer.models import adapter, base_model
from qlorajob_trainer.preflight import checks, gguf_layout, starting_point
from tests.support import base_gguf, families, in_process, models
from tests.support.families import HEADS, TEXT
from tests.support.llama_servers import LlamaCpp

ALONE = ProcessGroup(0, 1, in_process.CPU)
PROMPT = list(range(100, 400, 13))
# llama.cpp takes GELU from a table of 16-bit numbers. A wrong adapter is off by far more.
CLOSE, FAR = 0.005, 0.3
TIED = {"tie_word_embeddings": True}
GEMMA = {"query_pre_attn_scalar": 16, "num_hidden_layers": 6}  # in Gemma 3, only the sixth has no sliding window
SHORT_ROPE = {
    "rope_type": "default",
    "rope_theta": 1e4,
    "llama_4_scaling_beta": 0.1,
    "original_max_position_embeddings": 512,
}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.7,
    "logits_scaling": 1.5,
}


def with_text(family, **changes):
    name, settings = families.FAMILIES[family]
    return name, settings | {"text_config": settings["text_config"] | changes}


MODELS = {
    "llama": families.FAMILIES["Llama"],
    "mistral": ("MistralForCausalLM", TEXT | {"head_dim": 32, "sliding_window": None}),
    "mistral3/mistral": families.FAMILIES["Mistral 3"],
    "mistral3/ministral3": with_text("Mistral 3", model_type="ministral3", rope_parameters=SHORT_ROPE),
    "mixtral": families.FAMILIES["Mixtral"],
    "smollm3": ("SmolLM3ForCausalLM", TEXT | TIED | {"num_hidden_layers": 4}),
    "granite": ("GraniteForCausalLM", TEXT | MULTIPLIERS),
    "qwen2": ("Qwen2ForCausalLM", TEXT | TIED),
    "qwen2_5_vl/qwen2_5_vl_text": families.FAMILIES["Qwen2.5-VL"],
    "qwen3": families.FAMILIES["Qwen3"],
    "qwen3_moe": ("Qwen3MoeForCausalLM", families.FAMILIES["Qwen3-MoE"][1] | {"norm_topk_prob": True}),
    "gemma": ("GemmaForCausalLM", HEADS),
    "gemma2": ("Gemma2ForCausalLM", HEADS | GEMMA),
    "gemma3_text": ("Gemma3ForCausalLM", HEADS | GEMMA),
    "gemma3/gemma3_text": with_text("Gemma 3", **GEMMA),
    "phi3": families.FAMILIES["Phi-3"],
    "olmo2": ("Olmo2ForCausalLM", TEXT),
}
ONE_OF_EACH_KIND = ("llama", "mistral3/mistral", "mixtral", "qwen2", "qwen3_moe", "gemma3/gemma3_text", "phi3")


def written(folder, name, settings):
    kind = getattr(transformers, name)
    transformers.set_seed(0)
    model = kind(kind.config_class(**copy.deepcopy(settings)))
    for weight in (each for each in model.parameters() if each.ndim == 1):
        weight.data += 0.1 * torch.randn_like(weight)
    for each in (model, models.tiny_tokenizer()):
        each.save_pretrained(folder / "base")
    return folder / "base"


def described(stored, scratch, start=None, **spec):
    """The plan and the model, once they have passed the checks before training."""
    source = {"uri": f"file://{stored}", "adapter": start and f"file://{start}"}
    plan = in_process.plan_of(
        model=source, output={"uri": f"file://{scratch}/out", "formats": ["gguf"]}, quantization={"bits": 16}, **spec
    )
    plan, base = starting_point.settle(plan, base_model.inspect(plan, None), ALONE, scratch, [])
    (scratch / "out").mkdir()
    checks.check_model(plan, base, ALONE)
    return plan, base


def save_strong(adapted, folder):
    for weight in adapter.trainable(adapted).values():
        weight.data += 0.08 * torch.randn_like(weight)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return folder


def converted(plan, base, saved, change=lambda layout: layout, dtype=torch.float32):
    streamed = reloading.StreamedModel(plan, base, dtype, in_process.CPU)
    streamed.add_adapter(saved)
    return GgufAdapter(streamed.model, change(gguf_layout.of(streamed.model, base)))


def with_the_other_row_order(layout):
    def changed(destination):
        heads = {"attn_q": 4, "attn_k": 2, "attn_qkv": 8}.get(destination.weights[0].split(".")[-2], 0)
        return dataclasses.replace(destination, interleaved_heads=0 if destination.interleaved_heads else heads)

    return dataclasses.replace(layout, destinations={path: changed(each) for path, each in layout.destinations.items()})


def errors_of(stored, saved, *files):
    """How far llama.cpp is from transformers without an adapter, and from PEFT without one and with each file."""
    model, inputs = base_gguf.load(stored), torch.tensor([PROMPT])
    plain = model(inputs).logits[0, -1].log_softmax(-1).detach()
    tuned = peft.PeftModel.from_pretrained(model, saved)(input_ids=inputs).logits[0, -1].log_softmax(-1).detach()
    with LlamaCpp(base_gguf.write(stored, stored.with_suffix(".gguf")), *files) as server:
        found = [server.log_probs(PROMPT, number) for number in (None, *range(len(files)))]
    errors = [
        float((one - other).abs().max()) for one, other in [(found[0], plain), *((each, tuned) for each in found)]
    ]
    print("errors:", errors)
    return errors


def test_every_family_that_is_taken_is_tested():
    assert MODELS.keys() == gguf_layout.ARCHITECTURES.keys()


@pytest.mark.parametrize(
    "family", [each if each in ONE_OF_EACH_KIND else pytest.param(each, marks=pytest.mark.long) for each in MODELS]
)
def test_llama_cpp_agrees_with_peft_and_would_not_with_another_row_order(family, tmp_path):
    plan, base = described(stored := written(tmp_path, *MODELS[family]), tmp_path, lora={"rank": 6, "alpha": 9})
    saved = save_strong(adapter.add(in_process.quantized(plan, base), plan, base), tmp_path / "adapter")
    converted(plan, base, saved).write(right := tmp_path / "right.gguf")
    converted(plan, base, saved, with_the_other_row_order).write(wrong := tmp_path / "wrong.gguf")
    of_the_base, left_out, carried, reordered = errors_of(stored, saved, right, wrong)
    assert max(of_the_base, carried) < CLOSE
    assert min(left_out, reordered) > FAR


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"target_modules": "all-linear", "use_rslora": True, "lora_alpha": 2.5}),
        (
            "llama",
            {"target_modules": "all-linear", "rank_pattern": {"k_proj": 3}, "alpha_pattern": {"1.mlp.up_proj": 30}},
        ),
        ("llama", {"target_modules": ["q_proj", "down_proj"], "layers_to_transform": [1], "lora_alpha": 24}),
        ("granite", {"target_modules": ["embed_tokens", "lm_head"], "lora_alpha": 24}),
        (
            "qwen3",
            {
                "target_modules": ["v_proj"],
                "trainable_token_indices": {"model.embed_tokens": [399, 126], "lm_head": [7, 1, 300]},
            },
        ),
        (
            "mixtral",
            {"target_modules": [], "target_parameters": ["mlp.gate.weight", "experts.down_proj"], "use_rslora": True},
        ),
    ],
    ids=["rsLoRA", "patterns", "one block", "embedding and head", "tokens' rows", "router"],
)
def test_an_adapter_of_any_shape_is_carried(family, settings, tmp_path):
    stored = written(tmp_path, *MODELS[family])
    saved = save_strong(peft.get_peft_model(base_gguf.load(stored), peft.LoraConfig(**settings)), tmp_path / "adapter")
    converted(*described(stored, tmp_path, saved), saved).write(tmp_path / "adapter.gguf")
    _, left_out, carried = errors_of(stored, saved, tmp_path / "adapter.gguf")
    assert carried < CLOSE
    assert left_out > FAR


def test_the_compute_precision_does_not_round_the_adapter(tmp_path):
    plan, base = described(written(tmp_path, *MODELS["qwen3_moe"]), tmp_path)
    saved = save_strong(adapter.add(in_process.quantized(plan, base), plan, base), tmp_path / "adapter")
    for dtype in (torch.float32, torch.bfloat16):
        converted(plan, base, saved, dtype=dtype).write(tmp_path / str(dtype))
    assert (tmp_path / "torch.float32").read_bytes() == (tmp_path / "torch.bfloat16").read_bytes()


@pytest.mark.parametrize(
    ("model", "targets", "words"),
    [
        (families.FAMILIES["gpt-oss"], ["q_proj"], "model types gemma, .*, and this model is a gpt_oss"),
        (families.FAMILIES["Qwen3.5"], ["q_proj"], "this model is a qwen3_5/"),
        (MODELS["qwen2"], ["lm_head"], "cannot adapt lm_head in a model that ties .*; leave it out"),
        (MODELS["gemma2"], ["embed_tokens"], "cannot adapt model.embed_tokens in a model that ties"),
        (MODELS["gemma3/gemma3_text"], ["q_proj", "patch_embedding"], "no place for model.vision_tower"),
    ],
)
def test_a_model_or_target_that_gguf_cannot_hold_is_refused(model, targets, words, tmp_path):
    with pytest.raises(Diagnosed, match=f"spec.output.formats: .*{words}.* convert merged/") as raised:
        described(written(tmp_path, *model), tmp_path, lora={"targetModules": targets})
    assert raised.value.reason == "InvalidSpec"


@pytest.mark.parametrize(
    ("family", "settings", "words"),
    [
        ("llama", {"use_dora": True}, "DoRA's magnitudes, which .*/adapter has"),
        ("llama", {"modules_to_save": ["norm"]}, "layers that are trained whole"),
        ("llama", {"trainable_token_indices": list(range(257))}, "at most 256 tokens' rows"),
        ("qwen2", {"trainable_token_indices": [1]}, "rows that this job must train, of <end>, in a model that ties"),
        ("llama", {}, "added tokens"),
        ("gemma3/gemma3_text", {}, r"no place for model.vision_tower\S*q_proj"),
    ],
)
def test_a_starting_adapter_that_gguf_cannot_hold_is_refused(family, settings, words, tmp_path):
    stored, config = written(tmp_path, *MODELS[family]), peft.LoraConfig(target_modules=["q_proj"], **settings)
    saved = save_strong(peft.get_peft_model(base_gguf.load(stored), config), tmp_path / "adapter")
    (tokenizer := models.tiny_tokenizer()).add_tokens(["<order>"] * (words == "added tokens"))
    tokenizer.save_pretrained(saved)
    with pytest.raises(Diagnosed, match=words):
        described(stored, tmp_path, saved)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-4] + bytes(4), "ffn_down.weight.lora_b is missing or has changed"),
        (lambda data: data.replace(b"llama", b"qwen2"), "general.architecture is not llama"),
        (lambda data: data.replace(b"blk.1.attn_k", b"blk.7.attn_k"), "blk.1.attn_k.weight.lora_a is missing"),
        (lambda data: data[: len(data) // 2], "reshape"),
    ],
)
def test_a_file_that_is_not_the_adapter_does_not_read_back(tiny_model, tmp_path, damage, words):
    plan, base = described(tiny_model, tmp_path)
    saved = save_strong(adapter.add(in_process.quantized(plan, base), plan, base), tmp_path / "adapter")
    (whole := converted(plan, base, saved)).write(path := tmp_path / "adapter.gguf")
    whole.require_in(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=words):
        whole.require_in(path)
