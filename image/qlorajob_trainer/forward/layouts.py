"""How one pass's examples become tensors. In each layout, `targets` has the token that a position is to predict."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.kernels.attention import Packing

Batch = dict[str, Any]

IGNORED = -100


def padded(examples: Sequence[Example]) -> Batch:
    """No attention mask: under causal attention no real token can see the padding that follows it."""
    return {
        "input_ids": _pad([each.tokens for each in examples], 0),
        "targets": _pad([*map(_targets, examples)], IGNORED),
    }


def paired(examples: Sequence[Example]) -> Batch:
    """For an encoder-decoder."""
    sources = _pad([each.tokens[~each.supervised] for each in examples], -1)
    targets = _pad([each.tokens[each.supervised] for each in examples], IGNORED)
    return {"input_ids": sources.clamp(min=0), "attention_mask": sources >= 0, "targets": targets}


def packed(examples: Sequence[Example]) -> Batch:
    """End to end in one row, in which the start that all share, such as a system prompt, stands only once."""
    targets = [_targets(each) for each in examples]
    unsupervised = [
        each.tokens[: np.append(wanted[:-1] != IGNORED, True).argmax()].tolist()
        for each, wanted in zip(examples, targets, strict=True)
    ]
    shared = len(os.path.commonprefix(unsupervised))  # noqa: RUF071
    lengths = [len(each.tokens) for each in examples]
    positions = np.concatenate([np.arange(length) for length in lengths])
    is_kept = positions >= shared
    is_kept[:shared] = True

    def row(parts: list[Any]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts)[is_kept]).long()[None]

    # Attention alone sees each example whole.
    spelled_out = (np.where(is_kept, is_kept.cumsum() - 1, positions), np.flatnonzero(is_kept))
    return {
        "input_ids": row([each.tokens for each in examples]),
        "position_ids": row([positions]),
        "targets": row(targets),
        "packing": Packing.of(lengths, *(() if is_kept.all() else map(torch.from_numpy, spelled_out))),
    }


def _targets(example: Example) -> Any:
    return np.append(np.where(example.supervised, example.tokens, IGNORED)[1:], IGNORED)


def _pad(rows: list[Any], filling: int) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(row).long() for row in rows], True, filling)
