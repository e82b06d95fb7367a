"""Writes a base model as GGUF, since conda-forge's llama.cpp comes without its converter.

It shares nothing with the trainer. The names are the gguf package's, and a test that uses it first holds llama.cpp's
log-probabilities for the base model against transformers'.
"""

import json
import re

import gguf
import torch
import transformers

_OTHER_NAMES = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe", "qwen2_5_vl": "qwen2vl"}
_REORDERED = ("llama", "granite", "mistral3", "smollm3")
_SETTINGS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "head_count",
    "num_key_value_heads": "head_count_kv",
    "rms_norm_eps": "layer_norm_rms_eps",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "attention_multiplier": "attention_scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}


def load(folder):
    """The model in fp32, as the class that it is published as."""
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    return getattr(transformers, name).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def write(folder, path):
    model = load(folder)
    config, kind = model.config.get_text_config(), model.config.model_type.removesuffix("_text")
    writer = gguf.GGUFWriter(path, architecture := _OTHER_NAMES.get(kind, kind))
    _add_settings(writer, config)
    _add_tokenizer(writer, transformers.AutoTokenizer.from_pretrained(folder), config.vocab_size)
    known = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], config.num_hidden_layers)
    for name, weight in _weights(model):
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            weight = weight + 1
        if architecture in _REORDERED and re.search(r"\.[qk]_proj\.", name):
            size = _head_size(config)
            weight = weight[[row - row % size + row % size // 2 + row % 2 * size // 2 for row in range(len(weight))]]
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), weight.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _add_settings(writer, config):
    for ours, theirs in _SETTINGS.items():
        if value := getattr(config, ours, None):
            getattr(writer, f"add_{theirs}")(value)
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(_head_size(config))
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_rope_freq_base(rope["rope_theta"])
    if sections := rope.get("mrope_section"):
        writer.add_rope_dimension_sections([*sections, 0])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)


def _add_tokenizer(writer, tokenizer, size):
    """It must be a byte-level BPE that splits text as SmolLM2's does."""
    kinds = [
        gguf.TokenType.CONTROL if at in tokenizer.added_tokens_decoder else gguf.TokenType.NORMAL for at in range(size)
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token or f"[{at}]" for at, token in enumerate(tokenizer.convert_ids_to_tokens(range(size)))])
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(tokenizer.bos_token_id or 0)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def _weights(model):
    if not model.config.tie_word_embeddings:
        yield "lm_head.weight", model.lm_head.weight.data
    for name, weight in model.get_decoder().state_dict(prefix="model.").items():
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), weight.chunk(2, 1), strict=True):
                yield name.replace("gate_up_proj", f"{part}_proj.weight"), half
        else:
            yield name.replace("experts.down_proj", "experts.down_proj.weight"), weight
