"""Works a model's weights out from its config.json, for where there is no torch to build its layers."""

from collections.abc import Iterator, Mapping
from typing import Any

from qlorajob.sizing.config import Settings
from qlorajob.sizing.weights import Projection, Weights

_UNGATED_ACTIVATIONS = ("relu", "gelu", "gelu_new", "gelu_fast")
_FUSE_THEIR_LAYERS = ("phi3", "granitemoehybrid")
_GATE_THEIR_ATTENTION = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")


def weights_of(config: Mapping[str, Any]) -> Weights:
    settings = Settings.of_text(config)
    hidden, layers = settings.hidden, settings.number("num_hidden_layers", "num_layers", "n_layer", "encoder_layers")
    blocks = [(*_mixer(settings, number), *_feed_forward(settings, number)) for number in range(layers)]
    if settings.get("is_encoder_decoder"):
        decoders = settings.number("num_decoder_layers", "decoder_layers", default=layers)
        blocks += [(*_attention(settings), *blocks[0])] * decoders
    embedding = settings.number("vocab_size") * hidden
    tables = embedding * (1 if config.get("tie_word_embeddings", settings.get("tie_word_embeddings", True)) else 2)
    projections = [each for block in blocks for each in block]
    # Each expert has a row in the router, and gpt-oss's have biases.
    routers = sum(each.experts * hidden for each in projections if each.name.endswith("down_proj"))
    biases = sum(each.experts * each.outputs for each in projections) * (settings.get("model_type") == "gpt_oss")
    mambas = sum(_mamba_width(settings) * hidden for each in projections if each.name == "mamba.in_proj")
    others = tables + routers + biases + mambas + _tower(Settings(config.get("vision_config") or {}), hidden)
    return Weights(tuple(blocks), sum(each.size for each in projections) + others, embedding)


def _mixer(settings: Settings, number: int) -> Iterator[Projection]:
    """Yield the layers of what mixes a block's tokens. Falcon-H1 has both Mamba and attention in each block."""
    kinds = settings.get("layer_types") or settings.get("layers_block_type") or ()
    is_recurrent = number < len(kinds) and kinds[number] in ("mamba", "linear_attention")
    if interval := not kinds and settings.number("full_attention_interval", default=0):
        is_recurrent = (number + 1) % interval > 0
    if settings.get("mamba_n_heads") and (is_recurrent or settings.get("model_type") == "falcon_h1"):
        states = 2 * settings.number("mamba_n_groups", default=1) * settings.number("mamba_d_state")
        yield Projection(
            "mamba.in_proj", settings.hidden, 2 * _mamba_width(settings) + states + settings["mamba_n_heads"]
        )
    elif is_recurrent and settings.get("linear_num_value_heads"):
        yield from _delta_net(settings)
    if not is_recurrent:
        yield from _latent_attention(settings) if settings.get("kv_lora_rank") else _attention(settings)


def _attention(settings: Settings) -> Iterator[Projection]:
    hidden, queries = settings.hidden, settings.heads * settings.head_width
    keys = settings.number("num_key_value_heads", default=settings.heads) * settings.head_width
    if settings.get("model_type") == "phi3":
        yield Projection("self_attn.qkv_proj", hidden, queries + 2 * keys)
    else:
        gates = queries * (settings.get("model_type") in _GATE_THEIR_ATTENTION)
        yield Projection("self_attn.q_proj", hidden, queries + gates)
        yield from (Projection(f"self_attn.{name}", hidden, keys) for name in ("k_proj", "v_proj"))
    yield Projection("self_attn.o_proj", queries, hidden)


def _latent_attention(settings: Settings) -> Iterator[Projection]:
    hidden, heads, latent = settings.hidden, settings.heads, settings["kv_lora_rank"]
    plain, rotary, values = map(settings.number, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    if rank := settings.get("q_lora_rank"):
        yield Projection("self_attn.q_a_proj", hidden, rank)
    yield Projection("self_attn.q_b_proj" if rank else "self_attn.q_proj", rank or hidden, heads * (plain + rotary))
    yield Projection("self_attn.kv_a_proj_with_mqa", hidden, latent + rotary)
    yield Projection("self_attn.kv_b_proj", latent, heads * (plain + values))
    yield Projection("self_attn.o_proj", heads * values, hidden)


def _delta_net(settings: Settings) -> Iterator[Projection]:
    hidden, heads = settings.hidden, settings["linear_num_value_heads"]
    keys = settings.number("linear_num_key_heads") * settings.number("linear_key_head_dim")
    values = heads * settings.number("linear_value_head_dim")
    widths = {"qkv": 2 * keys + values, "z": values, "b": heads, "a": heads}
    if settings.get("model_type") == "qwen3_next":
        widths = {"qkvz": 2 * keys + 2 * values, "ba": 2 * heads}
    yield from (Projection(f"linear_attn.in_proj_{name}", hidden, width) for name, width in widths.items())
    yield Projection("linear_attn.out_proj", values, hidden)


def _mamba_width(settings: Settings) -> int:
    return settings.number("mamba_d_ssm", default=settings.number("mamba_expand", default=2) * settings.hidden)


def _feed_forward(settings: Settings, number: int) -> Iterator[Projection]:
    hidden, count = settings.hidden, settings.number("num_local_experts", "num_experts", "n_routed_experts", default=0)
    wide = settings.number("intermediate_size", "d_ff", "n_inner", "ffn_dim", "encoder_ffn_dim", default=4 * hidden)
    is_dense = number < settings.number("first_k_dense_replace", default=0)
    is_dense |= number in (settings.get("mlp_only_layers") or ())
    is_dense |= (number + 1) % settings.number("decoder_sparse_step", "interleave_moe_layer_step", default=1) > 0
    if is_dense or not count:
        yield from _dense(
            settings, "mlp", settings.number("intermediate_size_mlp", "shared_intermediate_size", default=wide)
        )
        return
    narrow = settings.number("moe_intermediate_size", default=wide)
    yield Projection("mlp.experts.gate_up_proj", hidden, 2 * narrow, count)
    yield Projection("mlp.experts.down_proj", narrow, hidden, count)
    shared = narrow * settings.number("n_shared_experts", default=int(settings.get("model_type") == "llama4_text"))
    if shared := settings.number("shared_expert_intermediate_size", "shared_intermediate_size", default=shared):
        yield from _dense(settings, "mlp.shared_expert", shared)


def _dense(settings: Settings, name: str, wide: int) -> Iterator[Projection]:
    activation = next(filter(None, map(settings.get, ("feed_forward_proj", "hidden_act", "activation_function"))), "")
    if settings.get("model_type") in _FUSE_THEIR_LAYERS:
        yield Projection(f"{name}.gate_up_proj", settings.hidden, 2 * wide)
    else:
        parts = ("up_proj",) if activation in _UNGATED_ACTIVATIONS else ("gate_proj", "up_proj")
        yield from (Projection(f"{name}.{part}", settings.hidden, wide) for part in parts)
    yield Projection(f"{name}.down_proj", wide, settings.hidden)


def _tower(settings: Settings, text_width: int) -> int:
    """Count a vision transformer's weights roughly, with the layers that lead from it to the language model."""
    width, depth = (
        settings.number("embed_dim", "hidden_size", default=0),
        settings.number("depth", "num_hidden_layers", default=0),
    )
    matrices = 3 if settings.get("hidden_act") == "silu" or settings.get("model_type") == "pixtral" else 2
    block = 4 * width**2 + matrices * width * settings.number("intermediate_size", default=4 * width)
    merged = width * settings.number("spatial_merge_size", default=1) ** 2
    return depth * block + merged * (merged + text_width)
