"""Names the two layers that have a row for each token, and says how PEFT can train single rows of them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Lora
from qlorajob.sizing.targets import ends_in
from qlorajob_supervisor.protocol.channel import Diagnosed


@dataclass(frozen=True)
class Tables:
    embedding: str
    head: str
    are_tied: bool
    """Whether PEFT gives the head the embedding's trained rows."""
    is_encoder_decoder: bool

    @classmethod
    def of(cls, model: Any) -> Self:
        """Find them in a model, with or without an adapter."""
        names = {module: name for name, module in model.named_modules()}
        embedding, head = names[model.get_input_embeddings()], names.get(model.get_output_embeddings(), "")
        return cls(
            embedding, head, bool(getattr(model.config, "tie_word_embeddings", False)), model.config.is_encoder_decoder
        )

    @property
    def names(self) -> list[str]:
        return [name for name in (self.embedding, self.head) if name]

    def arranged(self, wanted: Mapping[str, Collection[int]], lora: Lora, field: str) -> dict[str, list[int]]:
        """Return the `trainable_token_indices` that train the wanted rows. Fail, blaming `field`, if PEFT cannot."""
        whole = [name for name in self.names if ends_in(name, lora.modules_to_save)]
        rows = {name: set(tokens) for name, tokens in wanted.items() if tokens and name not in whole}
        shares_rows = self.are_tied and self.embedding not in whole
        if not rows:
            return {}
        if problem := self._obstacle(self.names if shares_rows else rows, whole, lora):
            raise Diagnosed(Reason.INVALID_SPEC, f"{field}: single tokens' rows must be trained, and {problem}")
        if shares_rows:
            return {self.embedding: sorted(set().union(*rows.values()))}
        return {name: sorted(rows[name]) for name in self.names if name in rows}

    def _obstacle(self, wrapped: Collection[str], whole: list[str], lora: Lora) -> str | None:
        if self.is_encoder_decoder:
            return "the trainer cannot do that in an encoder-decoder model"
        for name in wrapped:
            if name in whole:
                both = f"spec.lora.modulesToSave must hold {self.embedding.rpartition('.')[2]} too, or neither"
                return f"PEFT cannot do that while only one of two tied layers, {name}, is trained whole; {both}"
            if ends_in(name, lora.target_modules):
                return f"PEFT cannot do that in {name}, which has LoRA; it must not be among spec.lora.targetModules"
        return None
