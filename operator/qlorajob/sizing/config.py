"""Reads sizes from a model's config.json, whatever its family calls them."""

from collections.abc import Mapping
from typing import Any

# Gemma 3's config.json leaves out whatever has transformers' default.
_LEFT_OUT = {
    "gemma3_text": {"vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
}


class UnknownShape(ValueError):
    """The config lacks a size that the estimate needs."""


class Settings(dict[str, Any]):
    @classmethod
    def of_text(cls, config: Mapping[str, Any]) -> "Settings":
        """Return the language model's settings. A multimodal config has them in a section."""
        text = config.get("text_config") or {}
        return cls({**_LEFT_OUT.get(text.get("model_type", ""), {}), **config, **text})

    def number(self, *names: str, default: int | None = None) -> int:
        """Return the first of these that is set."""
        found = next((value for name in names if isinstance(value := self.get(name), int) and value > 0), default)
        if found is None:
            raise UnknownShape(f"the model's config.json has no {names[0]}")
        return found

    @property
    def hidden(self) -> int:
        return self.number("hidden_size", "d_model", "n_embd")

    @property
    def heads(self) -> int:
        return self.number("num_attention_heads", "num_heads", "n_head", "encoder_attention_heads")

    @property
    def head_width(self) -> int:
        latent = self.number("qk_nope_head_dim", default=0) and self["qk_nope_head_dim"] + self["qk_rope_head_dim"]
        return latent or self.number("head_dim", "d_kv", default=self.hidden // self.heads)
