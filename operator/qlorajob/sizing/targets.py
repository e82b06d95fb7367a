"""Says which of a language model's projections a LoRA target selects. The trainer and the estimate both go by it."""

from collections.abc import Iterable

ALL_LINEAR = "all-linear"
ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")

# What other families call the layers that do the work of Llama's seven. A fused layer answers to each of its parts.
_FUSED_QKV = ("qkv_proj", "c_attn", "query_key_value", "Wqkv", "in_proj_qkv", "in_proj_qkvz")
_LATENT_KV = ("kv_a_proj_with_mqa", "kv_b_proj")
_WIDENING = ("gate_up_proj", "input_linear", "wi", "c_fc", "fc1", "fc_in", "dense_h_to_4h")
_OTHER_NAMES = {
    "q_proj": ("q", "q_a_proj", "q_b_proj", *_FUSED_QKV),
    "k_proj": ("k", *_LATENT_KV, *_FUSED_QKV),
    "v_proj": ("v", *_LATENT_KV, *_FUSED_QKV),
    "o_proj": ("o", "out_proj", "dense", "attn.c_proj"),
    "gate_proj": ("w1", "wi_0", *_WIDENING),
    "up_proj": ("w3", "wi_1", *_WIDENING),
    "down_proj": ("w2", "wo", "output_linear", "mlp.c_proj", "fc2", "fc_out", "dense_4h_to_h"),
    # Mixtral's files still have these, and so do the configs that people have written for it.
    "w1": ("experts.gate_up_proj",),
    "w3": ("experts.gate_up_proj",),
    "w2": ("experts.down_proj",),
}


def ends_in(name: str, endings: Iterable[str]) -> bool:
    """Say whether a dotted name ends in one of the endings, counting whole parts only."""
    return f".{name}".endswith(tuple(f".{ending}" for ending in endings))


def selects(target: str, projection: str) -> bool:
    """Say whether a target selects a projection, which has a name such as `self_attn.q_proj` or `experts.down_proj`."""
    return target == ALL_LINEAR or ends_in(projection, (target, *_OTHER_NAMES.get(target, ())))
