"""Maps a tokenised dataset from disk, and splits it into training and held-out examples."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qlorajob.api.base import Model
from qlorajob_trainer.data import order
from qlorajob_trainer.data.masks import Example

TOKENS_FILE, SUPERVISED_FILE, ENDS_FILE, SUMMARY_FILE = "tokens", "supervised", "ends", "summary.json"


class Summary(Model):
    rows_read: int
    rows_truncated: int
    rows_skipped: int
    highest_token: int
    warnings: list[str]
    digest: str
    """This hashes the tokens, not the files, so the same rows saved in another way are still the same data."""


@dataclass(frozen=True)
class Examples:
    """A sequence of examples, each a slice of two memory-mapped arrays."""

    tokens: NDArray[np.int32]
    supervised: NDArray[np.bool_]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Example:
        part = slice(self.starts[index], self.ends[index])
        return Example(np.array(self.tokens[part]), np.array(self.supervised[part]))

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.ends - self.starts


@dataclass(frozen=True)
class Data:
    train: Examples
    held_out: Examples
    summary: Summary


def load(folder: Path, eval_fraction: float, seed: int) -> Data:
    tokens = np.memmap(folder / TOKENS_FILE, np.int32, "r")
    supervised = np.memmap(folder / SUPERVISED_FILE, np.bool_, "r")
    ends = np.fromfile(folder / ENDS_FILE, np.int64)
    starts = np.concatenate([[0], ends[:-1]])
    is_held_out = np.zeros(len(ends), bool)
    is_held_out[order.held_out(len(ends), eval_fraction, seed)] = True
    train, held_out = (Examples(tokens, supervised, starts[part], ends[part]) for part in (~is_held_out, is_held_out))
    return Data(train, held_out, Summary.model_validate_json((folder / SUMMARY_FILE).read_bytes()))
