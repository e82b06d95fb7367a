"""Sizes a job's passes once the pod knows its memory and its data, with or without a memory estimate."""

from dataclasses import dataclass

from qlorajob.api.plan import Plan
from qlorajob.sizing import fitting, memory


@dataclass(frozen=True)
class PassSizes:
    """The token budget, and what the largest pass needs."""

    tokens: int
    checkpointed_layers: int | None
    """None stands for all."""
    uncheckpointed_layers: int | None
    """None if the model's layers cannot be counted."""
    dequantised_layers: int = 0
    estimated_bytes: int | None = None
    work: memory.Workload | None = None
    available: int = 0

    @classmethod
    def fitted(cls, work: memory.Workload, wanted: int, longest: int, available: int) -> "PassSizes":
        fit = fitting.choose(work, wanted, longest, available)
        others = work.shape.layers - fit.checkpointed_layers
        layers = fit.checkpointed_layers if others else None
        return cls(fit.micro_batch_tokens, layers, others, fit.dequantised_layers, fit.estimate.peak, work, available)

    @classmethod
    def cautious(cls, plan: Plan, wanted: int, longest: int) -> "PassSizes":
        """Without an estimate, allow the tokens of `microBatchSize` longest examples, and checkpoint every layer."""
        allowed = min(wanted, longest * (plan.training.micro_batch_size or 1), plan.micro_batch_tokens or wanted)
        tokens = max(longest, allowed)
        return cls(tokens, 0, None) if plan.training.gradient_checkpointing == "never" else cls(tokens, None, 0)

    def layers_to_checkpoint(self, tokens: int, longest: int) -> int | None:
        """Return the layers to checkpoint in one pass. A smaller pass than the largest may need fewer."""
        # Under ZeRO-3, all passes on all ranks must gather the weights in the same order.
        if not self.work or self.checkpointed_layers == 0 or self.work.plan.strategy == "zero3":
            return self.checkpointed_layers
        layers = fitting.fewest_checkpointed_layers(self.work, tokens, longest, self.available)
        return layers if layers < self.work.shape.layers else None

    def __str__(self) -> str:
        text = f"micro-batches of up to {self.tokens} tokens"
        if not self.work or not self.estimated_bytes:
            return text
        layers = self.work.shape.layers
        text += f", with up to {layers - (self.uncheckpointed_layers or 0)} of {layers} layers checkpointed"
        text += f" and {self.dequantised_layers} kept dequantised" if self.dequantised_layers else ""
        return f"{text}: about {self.estimated_bytes / 2**30:.1f} of {self.available / 2**30:.1f} GiB"
