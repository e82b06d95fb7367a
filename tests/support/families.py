"""A tiny random model of each family, saved as its makers publish it: their class, and their tensors' names."""

import copy

import torch
import transformers

from tests.support import models

TEXT = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": 1,
}
HEADS = TEXT | {"head_dim": 16}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
LATENT = {"q_lora_rank": 64, "kv_lora_rank": 64, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16}
SHARED_EXPERTS = EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 16, "mamba_chunk_size": 16}
TOWER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
QWEN_TOWER = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
QWEN_TOKENS = {"image_token_id": 511, "video_token_id": 510, "vision_start_token_id": 509, "vision_end_token_id": 508}


def _multi_rope(*sections, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [*sections], **more}}


_QWEN3_5 = HEADS | DELTA_NET | _multi_rope(2, 1, 1, partial_rotary_factor=0.5, mrope_interleaved=True)
_QWEN3_5_EXPERTS = _QWEN3_5 | EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 64}

# Each family's class in transformers, and the settings of its config.
FAMILIES = {
    "Llama": ("LlamaForCausalLM", TEXT),
    "Qwen3": ("Qwen3ForCausalLM", HEADS),
    "Qwen3-MoE": ("Qwen3MoeForCausalLM", HEADS | EXPERTS | {"num_experts": 4}),
    "Mixtral": ("MixtralForCausalLM", TEXT | {"num_local_experts": 4}),
    "gpt-oss": ("GptOssForCausalLM", HEADS | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "DeepSeek-V3": ("DeepseekV3ForCausalLM", TEXT | LATENT | SHARED_EXPERTS | {"num_key_value_heads": 4}),
    "GLM-4.5": ("Glm4MoeForCausalLM", HEADS | SHARED_EXPERTS),
    "Llama 4": ("Llama4ForCausalLM", HEADS | {"num_local_experts": 4, "intermediate_size_mlp": 128}),
    "Gemma 2": ("Gemma2ForCausalLM", HEADS),
    "Gemma 3": (
        "Gemma3ForConditionalGeneration",
        {
            "text_config": HEADS,
            "vision_config": TOWER | {"patch_size": 14},
            "mm_tokens_per_image": 4,
            "image_token_index": 511,
        },
    ),
    "Phi-3": ("Phi3ForCausalLM", TEXT),
    "Mistral 3": (
        "Mistral3ForConditionalGeneration",
        {
            "text_config": HEADS | {"model_type": "mistral", "sliding_window": None},
            "vision_config": TOWER | {"model_type": "pixtral", "patch_size": 14},
            "image_token_index": 511,
            "tie_word_embeddings": False,
        },
    ),
    "Qwen3.5": (
        "Qwen3_5ForConditionalGeneration",
        {"text_config": _QWEN3_5, "vision_config": QWEN_TOWER, **QWEN_TOKENS},
    ),
    "Qwen3.5-MoE": (
        "Qwen3_5MoeForConditionalGeneration",
        {"text_config": _QWEN3_5_EXPERTS, "vision_config": QWEN_TOWER, **QWEN_TOKENS},
    ),
    "Qwen2.5-VL": (
        "Qwen2_5_VLForConditionalGeneration",
        {"text_config": TEXT | _multi_rope(4, 2, 2), "vision_config": QWEN_TOWER, **QWEN_TOKENS},
    ),
    "Granite 4 (Mamba hybrid)": (
        "GraniteMoeHybridForCausalLM",
        TEXT
        | MAMBA_2
        | {"layer_types": ["mamba", "attention"], "num_local_experts": 4, "shared_intermediate_size": 64},
    ),
    "Falcon-H1 (Mamba hybrid)": ("FalconH1ForCausalLM", TEXT | MAMBA_2 | {"mamba_d_ssm": 128}),
}


def published_class(family):
    return getattr(transformers, FAMILIES[family][0])


def config_of(family):
    return published_class(family).config_class(**copy.deepcopy(FAMILIES[family][1]))


def write(family, folder):
    """No bias or norm is left at a value that would hide its being left out."""
    transformers.set_seed(0)
    model = published_class(family)(config_of(family))
    for name, weight in model.named_parameters():
        if weight.ndim == 1 or name.endswith("bias"):
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    models.tiny_tokenizer().save_pretrained(folder)
    return folder
