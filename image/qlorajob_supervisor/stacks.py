"""Interprets a rank's Python stack: which frames are the user's, and whether the rank is waiting for its peers."""

from __future__ import annotations

import linecache
import re
from typing import Iterable, NamedTuple

_NOT_THE_USERS = re.compile(r"-packages/|/lib/python3[\d.]*/|/qlorajob_supervisor/|^<(?!string>|stdin>)")
_WRAPPER = re.compile(r"/qlorajob_supervisor/|runpy")
_COLLECTIVE_CODE = re.compile(r"torch/(distributed|nn/parallel|autograd|cuda)/|deepspeed/(comm|runtime/zero)/")
# On a GPU a collective returns at once, and the rank waits at the next line that needs a result.
_BLOCKING_LINE = re.compile(
    r"\.(item|cpu|tolist|synchronize)\(\)|\b(work|handle|future|fut|req)\w*\.wait\("
    r"|\.cuda\(|\.to\([^)]*(device|cuda|rank)|tensor\(.*device="  # a copy to the GPU waits for it too
)
_SLOW_CODE = re.compile(r"/(tokenizers|datasets|safetensors|pyarrow|_inductor|triton)/|tokenization_|serialization")


class Frame(NamedTuple):
    """One frame of a Python stack."""

    file: str
    line: int
    function: str

    @property
    def code(self) -> str:
        """The frame's line of source code."""
        return linecache.getline(self.file, self.line).strip()[:200]


def is_users(file: str) -> bool:
    """Return whether a file is the user's own, and not part of Python, a library or the supervisor."""
    return not _NOT_THE_USERS.search(file)


def without_wrapper(frames: Iterable[Frame]) -> list[Frame]:
    """Remove the frames of the supervisor and of runpy, which only start the script."""
    return [frame for frame in frames if not _WRAPPER.search(frame.file)]


def key_frames(stack: list[Frame], innermost: int) -> list[Frame]:
    """Shorten a stack to its outermost frame, the user's innermost frame and the last `innermost` frames."""
    own = [index for index, frame in enumerate(stack) if is_users(frame.file)][-1:]
    return [frame for index, frame in enumerate(stack) if index in (0, *own) or index >= len(stack) - innermost]


def waits_for_peers(stack: list[Frame]) -> bool:
    """Return whether the innermost frame is in a collective, or on a line that blocks until one has finished."""
    return bool(stack and (_COLLECTIVE_CODE.search(stack[-1].file) or _BLOCKING_LINE.search(stack[-1].code)))


def in_slow_library(stack: list[Frame]) -> bool:
    """Return whether the rank is in a library where one call can compute for minutes without the stack changing."""
    return any(_SLOW_CODE.search(frame.file) for frame in stack[-3:])
