"""Reads a model's sizes, and what else decides its memory, from its config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qlorajob.sizing import formulas
from qlorajob.sizing.config import Settings, UnknownShape
from qlorajob.sizing.weights import Weights

_DENSE_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_ATTENTION_DROPOUTS = ("attention_dropout", "attn_pdrop", "attention_probs_dropout_prob")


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
    weights: Weights
    hidden: int
    vocabulary: int
    query_width: int
    """The width of all heads' queries."""
    active_experts: int
    """How many experts each token passes through."""
    positions: int | None
    heads: int
    window: int | None
    caps_logits: bool
    keeps_scores: bool
    """Whether each attention score stays in memory, as no fused kernel can do this model's attention."""
    has_fp32_softmax: bool
    can_pack: bool

    @property
    def layers(self) -> int:
        return len(self.weights.blocks)

    @classmethod
    def of(cls, config: Mapping[str, Any], weights: Weights | None = None) -> "ModelShape":
        """Read a config. Without the real `weights`, formulas give them."""
        settings = Settings.of_text(config)
        if weights and not weights.blocks:
            raise UnknownShape("the model has no numbered blocks")
        # Capped scores, attention sinks and T5's position bias.
        keeps_scores = any(map(settings.get, ("attn_logit_softcapping", "is_encoder_decoder")))
        keeps_scores |= (is_gpt_oss := settings.get("model_type") == "gpt_oss")
        is_llama_4 = settings.get("model_type") == "llama4_text"  # it runs every expert on every token
        return cls(
            hidden=settings.hidden,
            vocabulary=settings.number("vocab_size"),
            # Half of an encoder-decoder's blocks attend twice.
            query_width=settings.heads * settings.head_width * (3 if settings.get("is_encoder_decoder") else 2) // 2,
            active_experts=settings.number("num_local_experts" if is_llama_4 else "num_experts_per_tok", default=2),
            positions=settings.number("max_position_embeddings", "n_positions", default=0) or None,
            heads=settings.heads,
            window=settings.number("sliding_window", default=0) or None,
            caps_logits=bool(settings.get("final_logit_softcapping")),
            keeps_scores=keeps_scores,
            has_fp32_softmax=not is_gpt_oss,
            can_pack=not keeps_scores and not why_not_packed(settings),
            weights=weights or formulas.weights_of(config),
        )
