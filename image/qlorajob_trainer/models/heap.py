"""Keeps a checkpointed pass on the CPU from holding memory that it has freed.

Each layer leaves a hole in glibc's heap, pinned by the autograd graph's small objects and a few bytes too short for the
next layer's aligned tensors. Over a deep model the holes outweigh the checkpoints.
"""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator

# A trim also gives back what the next layer must fault in again, so it is not done for each.
_LAYERS_BETWEEN_TRIMS = 8
_layers_run = itertools.count(1)
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@contextlib.contextmanager
def _around_a_layer() -> Iterator[None]:
    if _trim and next(_layers_run) % _LAYERS_BETWEEN_TRIMS == 0:
        _trim(0)
    yield


def trimming_contexts() -> tuple[contextlib.AbstractContextManager[None], ...]:
    """Return the contexts that torch's checkpoint enters for a layer's forward pass and for its recomputation."""
    return _around_a_layer(), _around_a_layer()
