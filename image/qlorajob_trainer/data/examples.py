"""Makes examples of the stored sequences, and splits them into those to train on and those that are held out."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qlorajob.api.spec import Objective
from qlorajob_trainer.data import order, pairs
from qlorajob_trainer.data.example_files import StoredSequences, Summary
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.data.order import Order


@dataclass(frozen=True)
class Examples:
    """Some of a dataset's examples, each read from the disk when it is asked for."""

    stored: StoredSequences
    numbers: NDArray[np.int64]
    """Each one's number among all the dataset's examples."""
    sources: NDArray[np.int64]
    """Each one's source, as an index into the summary's."""
    references: NDArray[np.float32] | None
    """The reference policy's log-probabilities for all the dataset's examples. They are NaN until they are computed."""
    partners: NDArray[np.int64] | None
    """Under KTO, the example whose answer each one's prompt is mismatched with."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Example:
        number = self.numbers[index]
        example = self.stored[self._width * number]
        if self._width > 1:
            example = dataclasses.replace(example, rejected=self.stored[2 * number + 1])
        if self.partners is not None:
            other = pairs.mismatched(example, self.stored[self.partners[index]], self.stored.summary.max_length)
            example = dataclasses.replace(example, mismatched=other)
        if self.references is not None:
            example = dataclasses.replace(example, reference=tuple(self.references[number].tolist()))
        return example

    def where(self, wanted: NDArray[np.bool_] | slice) -> "Examples":
        partners = None if self.partners is None else self.partners[wanted]
        return Examples(self.stored, self.numbers[wanted], self.sources[wanted], self.references, partners)

    @property
    def tokens(self) -> NDArray[np.int32]:
        """The tokens of the whole dataset."""
        return self.stored.tokens

    @functools.cached_property
    def sequence_lengths(self) -> NDArray[np.int64]:
        """A row for each example, with the length of each of its sequences."""
        index = self.stored.index
        return np.asarray(index["end"] - index["start"]).reshape(-1, self._width)[self.numbers]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each example's tokens. A pair's prompt counts twice."""
        return np.asarray(self.sequence_lengths.sum(1))

    @property
    def token_sums(self) -> NDArray[np.int32]:
        """A cheap checksum of each example, which covers its first sequence."""
        return self.stored.token_sums[self._width * self.numbers]

    @property
    def desirable(self) -> NDArray[np.bool_]:
        return self.stored.index["label"][self._width * self.numbers]

    @functools.cached_property
    def _width(self) -> int:
        return Objective(type=self.stored.summary.objective).sequences


@dataclass(frozen=True)
class Data:
    train: Examples
    held_out: Examples
    rows_held_out_by_source: list[int]
    summary: Summary

    @property
    def rows_held_out(self) -> int:
        return sum(self.rows_held_out_by_source)

    @property
    def has_images(self) -> bool:
        return bool(self.train.stored.images)

    @property
    def longest_sequence(self) -> int:
        return int(max(part.sequence_lengths.max(initial=0) for part in (self.train, self.held_out)))

    @property
    def longest_scored(self) -> int:
        """A bound for every sequence that is run. A mismatched one may join the longest prompt and answer."""
        joined = self.longest_sequence * (1 if self.train.partners is None else 2)
        return min(joined, self.summary.max_length or joined)

    @property
    def has_reference(self) -> bool:
        return self.train.references is not None

    def order(self, batch_size: int, seed: int) -> Order:
        weights = [source.weight for source in self.summary.sources if not source.is_held_out]
        return order.of(np.bincount(self.train.sources).tolist(), weights, batch_size, seed)


def load(folder: Path, eval_fraction: float, seed: int) -> Data:
    """Map the examples. Whole rows are held out, so no part of a held-out conversation is trained on."""
    stored = StoredSequences(folder)
    summary = stored.summary
    rows = stored.index["row"][:: Objective(type=summary.objective).sequences]
    fraction = 0 if summary.sources[-1].is_held_out else eval_fraction
    starts = np.cumsum([0, *(source.rows_kept for source in summary.sources)])
    held_out_rows = [
        start
        + (np.arange(source.rows_kept) if source.is_held_out else order.held_out(source.rows_kept, fraction, seed))
        for start, source in zip(starts, summary.sources, strict=False)
    ]
    is_held_out = np.isin(rows, np.concatenate(held_out_rows))
    sources = np.searchsorted(starts, rows, "right") - 1
    references = np.full((len(rows), 2), np.nan, np.float32) if summary.objective in ("dpo", "kto") else None

    def part(numbers: NDArray[np.int64]) -> Examples:
        partners = numbers[order.predecessors(len(numbers), seed)] if summary.objective == "kto" else None
        return Examples(stored, numbers, sources[numbers], references, partners)

    train, held_out = (part(np.flatnonzero(each)) for each in (~is_held_out, is_held_out))
    return Data(train, held_out, [*map(len, held_out_rows)], summary)
