"""Keeps a checkpointed or sharded pass on the CPU from holding memory that it has freed.

Each layer leaves a hole in glibc's heap, pinned by the autograd graph's small objects and a few bytes too short for the
next layer's aligned tensors. Over a deep model the holes outweigh the checkpoints.
"""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from typing import Any

# A trim also gives back what the next layer must fault in again, so it is not done for each.
_LAYERS_BETWEEN_TRIMS = 8
_layers_run = itertools.count(1)
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@contextlib.contextmanager
def trimming() -> Iterator[None]:
    """Enter this around a layer's forward pass, and around its recomputation."""
    if next(_layers_run) % _LAYERS_BETWEEN_TRIMS == 0:
        trim()
    yield


def trim_after(block: Any) -> None:
    """Trim whenever a pass leaves a block, in either direction. Its gathered weights would each leave a hole."""

    def after_forward(_: Any, __: Any, outputs: Any) -> None:
        trim()
        if (hidden := outputs[0] if isinstance(outputs, tuple) else outputs).requires_grad:
            hidden.register_hook(lambda _: trim())

    block.register_forward_hook(after_forward)


def trim() -> None:
    if _trim:
        _trim(0)
