"""One way of getting from examples to their summed loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.forward import layouts
from qlorajob_trainer.forward.layouts import Batch
from qlorajob_trainer.kernels import head

# A pass of zero weight keeps a rank that has no examples in step with the others.
_FILLER = Example(np.zeros(2, np.int32), np.array([False, True]))


@dataclass(frozen=True)
class Objective:
    model: Any
    """Without DDP's or DeepSpeed's wrapper."""
    layout: Callable[[Sequence[Example]], Batch]
    skips_unsupervised_logits: bool = False
    chunked_loss: head.ChunkedLoss | None = None

    @property
    def logits(self) -> Literal["all", "supervised", "chunked"]:
        return "chunked" if self.chunked_loss else "supervised" if self.skips_unsupervised_logits else "all"

    def collate(self, examples: Sequence[Example]) -> Batch:
        inputs = self.layout(examples or [_FILLER])
        targets = inputs.pop("targets")
        if self.layout is layouts.paired:
            inputs["decoder_input_ids"] = self.model.prepare_decoder_input_ids_from_labels(targets)
        # Found here, as on a GPU it would have to be waited for.
        places = (targets.flatten() != layouts.IGNORED).nonzero()[:, 0]
        return {
            "inputs": inputs,
            "places": places,
            "targets": targets.flatten()[places],
            "weight": float(bool(examples)),
        }

    def summed_loss(self, wrapped: Any, batch: Batch) -> torch.Tensor:
        places, targets = batch["places"], batch["targets"]

        def logits() -> torch.Tensor:
            return wrapped(**batch["inputs"], use_cache=False).logits.flatten(0, 1)

        if self.chunked_loss:
            with self.chunked_loss.in_place_of_logits(self.model, places, targets):
                return logits().reshape(()) * batch["weight"]
        if self.skips_unsupervised_logits:
            with head.giving_some_logits(self.model.get_output_embeddings(), places):
                supervised = logits()
        else:
            supervised = logits().index_select(0, places)
        return torch.nn.functional.cross_entropy(supervised.float(), targets, reduction="sum") * batch["weight"]
