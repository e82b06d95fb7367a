"""Tokenises a transcript, and computes the mask of the tokens that the loss covers."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qlorajob_trainer.data.control_tokens import ControlTokens
from qlorajob_trainer.data.images import StoredImage
from qlorajob_trainer.data.transcripts import Transcript


@dataclass(frozen=True)
class Example:
    """One sequence's tokens and loss mask. A decoder gets the supervised ones, and its encoder, if any, the rest."""

    tokens: NDArray[np.int32]
    supervised: NDArray[np.bool_]
    truncated: bool = False
    has_stop: bool = True
    """Whether the token that ends an answer is among the supervised ones."""
    image_count: int = 0
    """How many of its row's images it has. They are the first ones."""
    images: tuple[StoredImage, ...] = ()
    """Those images, once the example has been stored."""
    location: str = ""
    """Its row's file and line, once it has been stored."""
    rejected: "Example | None" = None
    """In a pair, the same prompt with the worse answer. The fields above are then the chosen answer's."""
    is_desirable: bool = True
    mismatched: "Example | None" = None
    """Under KTO, the same prompt with another example's answer."""
    reference: tuple[float, ...] = ()
    """The reference policy's log-probabilities of its answer, and of the rejected or the mismatched one."""
    learnt_prompt: int = 0
    """How many of the supervised tokens are the prompt's, which only ORPO learns."""

    @property
    def sequences(self) -> tuple["Example", ...]:
        """What a pass computes for it."""
        return (self, self.rejected) if self.rejected else (self,)

    @property
    def answer_start(self) -> int:
        return int(self.supervised.argmax())

    @property
    def supervised_count(self) -> int:
        return int(self.supervised.sum())


def example_of(transcript: Transcript, tokenizer: ControlTokens, max_length: int, add_special_tokens: bool) -> Example:
    tokens: list[int] = []
    offsets = []
    for start, end in itertools.pairwise([0, *transcript.breaks, len(transcript.text)]):
        if len(tokens) <= max_length:
            encoding = tokenizer.encode(transcript.text[start:end], max_length, add_special_tokens)
            tokens += encoding.ids
            offsets.append(start + np.array(encoding.offsets, np.int64).reshape(-1, 2))
    starts, ends = np.concatenate(offsets)[:max_length].T
    firsts, lasts = np.array([*transcript.spans, (np.inf, np.inf)]).T
    # A token is supervised if it overlaps the first span that ends after the token begins.
    supervised = np.maximum(ends, starts + 1) > firsts[np.searchsorted(lasts, starts, "right")]
    supervised[:1] = False  # nothing comes before the first token to predict it from
    truncated = len(tokens) > max_length
    has_stop, images = not truncated or ends.max() >= lasts[0], 0
    if transcript.image_starts and supervised.any():
        images = sum(start < ends[supervised].max() for start in transcript.image_starts)
        if images < len(transcript.image_starts):  # those after the last answer teach nothing, and may have been cut
            supervised = supervised[: np.flatnonzero(supervised)[-1] + 1]
    return Example(np.array(tokens[: len(supervised)], np.int32), supervised, truncated, has_stop, images)
