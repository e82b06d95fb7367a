"""The forward pass: from a micro-batch to the log-probabilities of its supervised tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from qlorajob_trainer.data import collation
from qlorajob_trainer.data.collation import Layout, MicroBatch
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.data.processor import ImageProcessor
from qlorajob_trainer.kernels.head import ChunkedHead, supervised_rows
from qlorajob_trainer.models.precision import ComputePrecision


@dataclass(frozen=True)
class ForwardPass:
    """One way to run a model. A fast path replaces some of these fields."""

    model: Any
    precision: ComputePrecision
    layout: Layout
    logits: Literal["all", "supervised", "chunked"] = "all"
    chunked_head: ChunkedHead | None = None
    processor: ImageProcessor | None = None
    """It is set if the data has images."""

    @classmethod
    def plain(cls, model: Any, precision: ComputePrecision, processor: ImageProcessor | None) -> "ForwardPass":
        return cls(model, precision, "paired" if model.config.is_encoder_decoder else "padded", processor=processor)

    def collate(self, examples: Sequence[Example]) -> MicroBatch:
        """Collate examples into a micro-batch on the model's device."""
        return collation.collate(examples, self.layout, self.model).to(self.model.device)

    def run_model(self, batch: MicroBatch) -> torch.Tensor:
        """Run a pass. Its images are read only now, as a whole step's pixels could take gigabytes."""
        pixels = (
            self.processor.inputs(batch.images, batch.inputs["input_ids"]) if self.processor and batch.images else {}
        )
        with self.precision.autocast(self.model.device):
            return self.model(**batch.inputs, **pixels, use_cache=False).logits

    def log_probs(self, batch: MicroBatch) -> torch.Tensor:
        if self.chunked_head:
            return self.chunked_head.log_probs(self.model.get_output_embeddings(), batch, lambda: self.run_model(batch))
        return -torch.nn.functional.cross_entropy(self._logits(batch).float(), batch.targets, reduction="none")

    def likeliest(self, batch: MicroBatch) -> torch.Tensor:
        """Return the likeliest token in the place of each target."""
        return self._logits(batch).argmax(-1)

    def _logits(self, batch: MicroBatch) -> torch.Tensor:
        if self.logits == "all":
            return supervised_rows(self.run_model(batch), batch)
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: supervised_rows(inputs[0], batch)[None]):
            return self.run_model(batch)[0]
