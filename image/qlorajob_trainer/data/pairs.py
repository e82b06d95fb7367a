"""Encodes a preference row, each of whose answers must be one sequence."""

import dataclasses

import numpy as np

from qlorajob_trainer.data.encoder import Encoded, Encoder
from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.masks import Example

_REWRITTEN = "an answer has several turns, which the chat template rewrites, so that they are no one sequence"


def encode(content: Content, encoder: Encoder) -> Encoded:
    """Return the row's one example, or none if it cannot show a preference."""
    sides = [encoder.encode(side) for side in (content, content.rejected) if side]
    empty = Encoded(truncated=any(side.truncated for side in sides))
    if not all(side.examples for side in sides):
        return empty
    if any(side.examples[1:] for side in sides):
        return dataclasses.replace(empty, flaw=_REWRITTEN)
    first, *others = (_up_to_its_end(side.examples[0]) for side in sides)
    rejected = others[0] if others else None
    if rejected and np.array_equal(first.tokens, rejected.tokens):
        cut = " up to the limit of their length" if empty.truncated else ""
        return dataclasses.replace(empty, flaw=f"the chosen and the rejected answer are identical{cut}")
    has_stop = all(each.has_stop for each in (first, *others))
    example = dataclasses.replace(first, rejected=rejected, is_desirable=content.is_desirable, has_stop=has_stop)
    return Encoded([example], {stop for side in sides for stop in side.stops}, empty.truncated)


def mismatched(own: Example, other: Example, max_length: int | None) -> Example:
    """Join one example's prompt and another's answer. KTO's baseline is the reward of such sequences."""
    prompt, answer = slice(own.answer_start), slice(other.answer_start, None)
    tokens = np.concatenate([own.tokens[prompt], other.tokens[answer]])[:max_length]
    supervised = np.concatenate([own.supervised[prompt], other.supervised[answer]])[:max_length]
    return Example(tokens, supervised, images=own.images, location=own.location)


def _up_to_its_end(example: Example) -> Example:
    """Leave out what a template writes after the last stop token."""
    end = np.flatnonzero(example.supervised)[-1] + 1
    return dataclasses.replace(example, tokens=example.tokens[:end], supervised=example.supervised[:end])
