"""Collates the examples of a micro-batch into tensors: packed in one row, padded, or as source and target pairs."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from qlorajob_trainer.data.images import StoredImage
from qlorajob_trainer.data.masks import Example

Layout = Literal["packed", "padded", "paired"]

_IGNORED = -100
_FILLER = Example(np.zeros(2, np.int32), np.array([False, True]))


class _Tensors:
    """A dataclass whose tensors move to a device together."""

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        return type(self)(**send_to_device(vars(self), device, non_blocking))


@dataclasses.dataclass(frozen=True)
class Packing(_Tensors):
    """Where the sequences lie in a packed row."""

    lengths: list[int]
    bounds: Tensor
    """Where each sequence starts, and where the last one ends."""
    unshared: Tensor | None = None
    """If a shared prefix stands only once: the positions in the row that spell each sequence out whole."""
    kept: Tensor | None = None
    """The positions among those that lead back to the row."""


@dataclasses.dataclass(frozen=True)
class MicroBatch(_Tensors):
    """The examples of one forward pass."""

    inputs: dict[str, Any]
    """The model's keyword arguments."""
    positions: Tensor
    """The positions, counted across rows, that predict a supervised token. A GPU would make the host wait for them."""
    targets: Tensor
    """The token that each of those positions predicts."""
    lengths: list[int]
    """The length of each sequence."""
    examples: list[Example]
    references: Tensor
    """A row for each example, with its `reference`."""
    desirable: Tensor
    indexes: Sequence[int] = ()
    """Each example's place in the step."""

    @property
    def sequences(self) -> list[Example]:
        return _sequences(self.examples)

    @property
    def images(self) -> list[StoredImage]:
        return [image for each in self.sequences for image in each.images]

    def by_sequence(self, values: Tensor) -> tuple[Tensor, ...]:
        """Split values of which there is one for each target."""
        return values.split([each.supervised_count for each in self.sequences]) if self.examples else ()

    def sums(self, values: Tensor) -> Tensor:
        """Add such values up over each sequence. A filler's result is empty, and still leads back to the model."""
        return torch.stack([each.sum() for each in self.by_sequence(values)]) if self.examples else values


def collate(examples: Sequence[Example], layout: Layout, model: Any) -> MicroBatch:
    """Collate examples. With none, return a filler without targets, which keeps an idle rank in step with the rest."""
    filled = examples or [_FILLER]
    if layout == "packed":
        inputs, targets, places = _packed(filled)
    else:
        inputs, targets = {"padded": _padded, "paired": _paired}[layout](_sequences(filled))
        places = torch.arange(targets.numel())
    if layout == "paired":
        inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(targets)
    wanted = (targets.flatten() != _IGNORED).nonzero()[: None if examples else 0, 0]
    lengths = [len(each.tokens) for each in _sequences(filled)]
    references = torch.tensor([each.reference or (0.0, 0.0) for each in examples]).view(-1, 2)
    desirable = torch.tensor([each.is_desirable for each in examples], dtype=torch.bool)
    return MicroBatch(inputs, places[wanted], targets.flatten()[wanted], lengths, [*examples], references, desirable)


def _sequences(examples: Sequence[Example]) -> list[Example]:
    return [sequence for example in examples for sequence in example.sequences]


def _padded(examples: Sequence[Example]) -> tuple[dict[str, Any], Tensor]:
    """Pad on the right. No attention mask is needed, as no real token can see the padding that follows it."""
    return {"input_ids": _pad([each.tokens for each in examples], 0)}, _pad([*map(_targets, examples)], _IGNORED)


def _paired(examples: Sequence[Example]) -> tuple[dict[str, Any], Tensor]:
    """Give the unsupervised tokens to an encoder, and the supervised ones to its decoder."""
    sources = _pad([each.tokens[~each.supervised] for each in examples], -1)
    targets = _pad([each.tokens[each.supervised] for each in examples], _IGNORED)
    return {"input_ids": sources.clamp(min=0), "attention_mask": sources >= 0}, targets


def _packed(examples: Sequence[Example]) -> tuple[dict[str, Any], Tensor, Tensor]:
    """Lay the sequences end to end. A prefix that all share, such as a system prompt, and a pair's prompt stand once.

    Return the inputs, and for each token of each whole sequence its target and its place in the row.
    """
    prompts = [each.tokens[: np.append(each.supervised[1:], True).argmax()] for each in examples]
    by_all = _shared_length(prompts)
    places: list[Any] = []
    is_own, end = [], 0
    for example in examples:
        for sequence in example.sequences:
            if sequence is example:
                borrowed = np.arange(by_all if places else 0)
            else:
                borrowed = places[-1][: _shared_length([example.tokens, sequence.tokens])]
            start, end = end, end + len(sequence.tokens) - len(borrowed)
            places.append(np.concatenate([borrowed, np.arange(start, end)]))
            is_own.append(places[-1] >= start)
    sequences = _sequences(examples)
    lengths, kept = [len(each.tokens) for each in sequences], _joined(is_own).nonzero()[:, 0]
    bounds = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    # Attention is the only layer that must see each sequence whole.
    packing = Packing(lengths, bounds, *((_joined(places), kept) if end < sum(lengths) else ()))
    tokens, positions = _joined([each.tokens for each in sequences]), _joined([*map(np.arange, lengths)])
    inputs = {"input_ids": tokens[kept][None], "position_ids": positions[kept][None], "packing": packing}
    return inputs, _joined([*map(_targets, sequences)]), _joined(places)


def _shared_length(sequences: list[Any]) -> int:
    return len(os.path.commonprefix([each.tolist() for each in sequences]))  # noqa: RUF071


def _joined(parts: list[Any]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts)).long()


def _targets(example: Example) -> Any:
    return np.append(np.where(example.supervised, example.tokens, _IGNORED)[1:], _IGNORED)


def _pad(rows: list[Any], filling: int) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(row).long() for row in rows], True, filling)
