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
    """Where the examples lie in a packed row."""

    lengths: list[int]
    bounds: Tensor
    """Where each example starts, and where the last one ends."""
    unshared: Tensor | None = None
    """If the examples' shared prefix stands only once: the positions in the row that spell each example out whole."""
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
    examples: list[Example]

    @property
    def images(self) -> list[StoredImage]:
        return [image for each in self.examples for image in each.images]


def collate(examples: Sequence[Example], layout: Layout, model: Any) -> MicroBatch:
    """Collate examples. With none, return a filler without targets, which keeps an idle rank in step with the rest."""
    filled = examples or [_FILLER]
    inputs, targets = {"packed": _packed, "padded": _padded, "paired": _paired}[layout](filled)
    if layout == "paired":
        inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(targets)
    positions = (targets.flatten() != _IGNORED).nonzero()[: None if examples else 0, 0]
    lengths = [len(each.tokens) for each in filled]
    return MicroBatch(inputs, positions, targets.flatten()[positions], lengths, list(examples))


def _padded(examples: Sequence[Example]) -> tuple[dict[str, Any], Tensor]:
    """Pad on the right. No attention mask is needed, as no real token can see the padding that follows it."""
    return {"input_ids": _pad([each.tokens for each in examples], 0)}, _pad([*map(_targets, examples)], _IGNORED)


def _paired(examples: Sequence[Example]) -> tuple[dict[str, Any], Tensor]:
    """Give the unsupervised tokens to an encoder, and the supervised ones to its decoder."""
    sources = _pad([each.tokens[~each.supervised] for each in examples], -1)
    targets = _pad([each.tokens[each.supervised] for each in examples], _IGNORED)
    return {"input_ids": sources.clamp(min=0), "attention_mask": sources >= 0}, targets


def _packed(examples: Sequence[Example]) -> tuple[dict[str, Any], Tensor]:
    """Lay the examples end to end. A prefix that all share, such as a system prompt, stands only once."""
    targets = [_targets(each) for each in examples]
    unsupervised = [
        each.tokens[: np.append(wanted[:-1] != _IGNORED, True).argmax()].tolist()
        for each, wanted in zip(examples, targets, strict=True)
    ]
    shared = len(os.path.commonprefix(unsupervised))  # noqa: RUF071
    lengths = [len(each.tokens) for each in examples]
    positions = np.concatenate([np.arange(length) for length in lengths])
    is_kept = positions >= shared
    is_kept[:shared] = True

    def row(parts: list[Any]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)[is_kept]).long()[None]

    bounds = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    # Attention is the only layer that must see each example whole.
    spelled_out = (np.where(is_kept, is_kept.cumsum() - 1, positions), np.flatnonzero(is_kept))
    packing = Packing(lengths, bounds, *(() if is_kept.all() else map(torch.from_numpy, spelled_out)))
    tokens = row([each.tokens for each in examples])
    return {"input_ids": tokens, "position_ids": row([positions]), "packing": packing}, row(targets)


def _targets(example: Example) -> Any:
    return np.append(np.where(example.supervised, example.tokens, _IGNORED)[1:], _IGNORED)


def _pad(rows: list[Any], filling: int) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(row).long() for row in rows], True, filling)
