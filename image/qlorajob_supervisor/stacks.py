"""Interprets a Python stack: whose code each frame is, and whether the rank is waiting for its peers."""

from __future__ import annotations

import linecache
import re
from typing import Iterable, NamedTuple, Sequence

from qlorajob_supervisor import phases

STANDARD_LIBRARY, GENERATED = "python", "generated code"
# A library that was cloned, or installed into a folder of its own, lies among the user's own files.
_CLONED = "accelerate|axolotl|diffusers|llamafactory|llmtuner|peft|transformers"
_LIBRARY = re.compile(
    rf"-packages/(?:[^/]+\.egg/)?(?!.*-packages/)([^/.]+)|/src/({_CLONED})/"
    r"|/(torch)/(?:distributed|nn|autograd|optim|_dynamo|_inductor)/|/(qlorajob)(?:_trainer|_supervisor|/api|/sizing)/"
)
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3[\d.]*/|^[A-Za-z]:/.*/[Ll]ib/|^<frozen ")
_GENERATED = re.compile(
    r"^<(?!string>|stdin>|ipython|cell|frozen )|\.(pyx|pxi)$"
    r"|torchinductor_|_compiled_cache/|/\.triton/|/torch_extensions/"
)
_MODELS_OWN_CODE = "transformers_modules"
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

    @property
    def place(self) -> str:
        """The frame as "file:function", with forward slashes on any system."""
        return f"{self.file}:{self.function}".replace("\\", "/")


def owner_of(file: str) -> str | None:
    """Return the package that a file belongs to, STANDARD_LIBRARY or GENERATED. Return None if it is the user's."""
    file = file.replace("\\", "/")
    if found := _LIBRARY.search(file):
        package = str(found[found.lastindex or 0])
        return "qlorajob" if package.startswith("qlorajob_") else package
    if f"/{_MODELS_OWN_CODE}/" in file:
        return _MODELS_OWN_CODE
    return STANDARD_LIBRARY if _STANDARD_LIBRARY.search(file) else GENERATED if _GENERATED.search(file) else None


def owners(stack: Sequence[Frame]) -> list[str | None]:
    """Return each frame's owner. "<string>" is the user's only under `python -c`, where it is the first frame."""
    is_command = bool(stack) and stack[0].file == "<string>" and len({frame.file for frame in stack[:2]}) == 1
    return [GENERATED if frame.file == "<string>" and not is_command else owner_of(frame.file) for frame in stack]


def phase_of(stack: Sequence[Frame]) -> tuple[int, str] | None:
    """Return the index of the frame that shows a stack's phase, and that phase."""
    return phases.deciding_frame([frame.place for frame in stack])


def without_wrapper(frames: Iterable[Frame]) -> list[Frame]:
    """Remove the frames of the supervisor and of runpy, which only start the script."""
    return [frame for frame in frames if not _WRAPPER.search(frame.file)]


def key_frames(stack: list[Frame], innermost: int) -> list[Frame]:
    """Shorten a stack to its first frame, the one that shows its phase, each owner's last, and the last `innermost`."""
    last_of_each = {owner: index for index, owner in enumerate(owners(stack))}
    kept = {0, (phase_of(stack) or [0])[0], *last_of_each.values(), *range(len(stack) - innermost, len(stack))}
    return [frame for index, frame in enumerate(stack) if index in kept]


def waits_for_peers(stack: list[Frame]) -> bool:
    """Return whether the innermost frame is in a collective, or on a line that blocks until one has finished."""
    return bool(stack and (_COLLECTIVE_CODE.search(stack[-1].file) or _BLOCKING_LINE.search(stack[-1].code)))


def in_slow_library(stack: list[Frame]) -> bool:
    """Return whether the rank is in a library where one call can compute for minutes without the stack changing."""
    return any(_SLOW_CODE.search(frame.file) for frame in stack[-3:])
