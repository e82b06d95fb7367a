"""Describes a dataset's examples as a whole, for the preview and the report."""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from qlorajob.api.report import LengthHistogram
from qlorajob_trainer.data.examples import Data, Examples
from qlorajob_trainer.data.masks import Example


def lengths_of(data: Data) -> NDArray[np.int64]:
    """Return each example's tokens, with the held-out ones. A pair counts as its longer sequence."""
    return np.concatenate([part.sequence_lengths.max(1, initial=0) for part in (data.train, data.held_out)])


def histogram(lengths: NDArray[np.int64], bins: int) -> LengthHistogram:
    longest = int(lengths.max())
    width = math.ceil((longest + 1) / bins)
    counts = np.bincount(lengths // width).tolist()
    return LengthHistogram(bin_width=width, counts=counts, median=float(np.median(lengths)), longest=longest)


def digest_of(examples: Examples) -> str:
    """Hash all that the examples' loss is computed on. Their order does not change it."""
    return hashlib.sha256(b"".join(sorted(map(_digest, examples)))).hexdigest()


def _digest(example: Example) -> bytes:
    digest = hashlib.sha256()
    for each in filter(None, (*example.sequences, example.mismatched)):
        facts = len(each.tokens), bool(each.is_desirable), [(image.digest, *image.size) for image in each.images]
        digest.update(repr(facts).encode() + each.tokens.tobytes() + each.supervised.tobytes())
    return digest.digest()
