"""Reads a model's sizes, and what else decides its memory, from its config.json alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_UNGATED_ACTIVATIONS = ("relu", "gelu", "gelu_new", "gelu_fast")
_DENSE_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_ATTENTION_DROPOUTS = ("attention_dropout", "attn_pdrop", "attention_probs_dropout_prob")


class UnknownShape(ValueError):
    """The config lacks a size that the estimate needs."""


def why_not_packed(settings: Mapping[str, Any]) -> str | None:
    """Say what in a config rules out packing, though a trial on short examples would not show it."""
    if other_kinds := set(settings.get("layer_types") or ()) - _DENSE_ATTENTION:
        return f"the model has {' and '.join(sorted(other_kinds))} layers"
    if any(map(settings.get, _ATTENTION_DROPOUTS)):
        return "the model has dropout in its attention"
    if settings.get("attn_temperature_tuning"):  # Llama 4, which ignores position_ids here
        return "the model scales its queries by their place in the row"
    return None


def short_rope_length(settings: Mapping[str, Any]) -> int | None:
    """Return the length beyond which an example switches LongRoPE's rotary frequencies for its whole pass."""
    rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    if "long_factor" not in rope:
        return None
    return settings.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings")


@dataclass(frozen=True)
class ModelShape:
    layers: int
    hidden: int
    vocabulary: int
    tied: bool
    projections: dict[str, tuple[int, int]]
    """Each linear layer of a block, as its widths in and out."""
    expert_weights: int
    """The weights of one block's experts, which bitsandbytes leaves unquantised."""
    active_width: int
    positions: int | None
    heads: int
    window: int | None
    caps_logits: bool
    keeps_scores: bool
    """Whether each attention score stays in memory, as no fused kernel can do this model's attention."""
    can_pack: bool

    @property
    def block_weights(self) -> int:
        """The quantised weights of one block."""
        return sum(inputs * outputs for inputs, outputs in self.projections.values())

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "ModelShape":
        settings = {**config, **(config.get("text_config") or {})}

        def number(*names: str, default: int | None = None) -> int:
            found = next(
                (value for name in names if isinstance(value := settings.get(name), int) and value > 0), default
            )
            if found is None:
                raise UnknownShape(f"the model's config.json has no {names[0]}")
            return found

        hidden = number("hidden_size", "d_model", "n_embd")
        heads = number("num_attention_heads", "num_heads", "n_head", "encoder_attention_heads")
        head = number("head_dim", "d_kv", default=hidden // heads)
        queries, keys = heads * head, number("num_key_value_heads", default=heads) * head
        wide = number("intermediate_size", "d_ff", "n_inner", "ffn_dim", "encoder_ffn_dim", default=4 * hidden)
        layers = number("num_hidden_layers", "num_layers", "n_layer", "encoder_layers")
        if settings.get("is_encoder_decoder"):
            layers += number("num_decoder_layers", "decoder_layers", default=layers)
            queries, keys = queries * 3 // 2, keys * 3 // 2  # half of the blocks attend twice
        projections = {
            "query": (hidden, queries),
            "key": (hidden, keys),
            "value": (hidden, keys),
            "output": (queries, hidden),
        }
        experts = number("num_local_experts", "num_experts", "n_routed_experts", default=0)
        expert = number("moe_intermediate_size", default=wide)
        activation = next(
            filter(None, map(settings.get, ("feed_forward_proj", "hidden_act", "activation_function"))), ""
        )
        if not experts:
            projections |= {"up": (hidden, wide), "down": (wide, hidden)}
            projections |= {} if activation in _UNGATED_ACTIVATIONS else {"gate": (hidden, wide)}
        # Capped scores, attention sinks and T5's position bias.
        keeps_scores = any(map(settings.get, ("attn_logit_softcapping", "is_encoder_decoder")))
        keeps_scores |= settings.get("model_type") == "gpt_oss"
        return cls(
            layers=layers,
            hidden=hidden,
            vocabulary=number("vocab_size"),
            tied=bool(settings.get("tie_word_embeddings", True)),
            projections=projections,
            expert_weights=3 * experts * hidden * expert,
            active_width=number("num_experts_per_tok", default=2) * expert if experts else wide,
            positions=number("max_position_embeddings", "n_positions", default=0) or None,
            heads=heads,
            window=number("sliding_window", default=0) or None,
            caps_logits=bool(settings.get("final_logit_softcapping")),
            keeps_scores=keeps_scores,
            can_pack=not keeps_scores and not why_not_packed(settings),
        )
