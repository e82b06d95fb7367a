"""Finds a rank that holds the others back, by comparing the ranks' compute time for each token.

All ranks take equally long for a step, because the fast ones wait. So only modules that run no collective are timed.
"""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from qlorajob_trainer.distributed.group import ProcessGroup

_WINDOW_SECONDS = 10.0
_SLOWDOWN = 1.5
# A rank with few tokens is slower for each and still on time, and one with long examples pays more for attention.
_LATENESS, _MOST_TOKENS = 1.25, 1.5


class Effort(NamedTuple):
    seconds: float
    tokens: int


class SlowRank(NamedTuple):
    rank: int
    slowdown: float


def slowest(efforts: Sequence[Effort]) -> SlowRank | None:
    """Return the rank that took the longest, if it is slow for each token too."""
    rank = max(range(len(efforts)), key=lambda each: efforts[each].seconds)
    own, others = (
        efforts[rank],
        [each for each in (*efforts[:rank], *efforts[rank + 1 :]) if each.tokens and each.seconds],
    )
    if not (own.tokens and others):
        return None
    slowdown = own.seconds / own.tokens / statistics.median(each.seconds / each.tokens for each in others)
    is_late = own.seconds >= _LATENESS * statistics.median(each.seconds for each in others)
    is_comparable = own.tokens <= _MOST_TOKENS * statistics.median(each.tokens for each in others)
    return SlowRank(rank, round(slowdown, 1)) if slowdown >= _SLOWDOWN and is_late and is_comparable else None


class StragglerWatch:
    """Times this rank's forward passes, and compares them with the other ranks' at the end of each window."""

    def __init__(self, group: ProcessGroup, modules: Sequence[torch.nn.Module]) -> None:
        self.found: SlowRank | None = None
        """The rank that has been slow in both of the last two windows."""
        self._group, self._modules = group, modules if group.world_size > 1 else ()
        self._marks: list[tuple[Any, Any]] = []
        self._effort, self._suspect = Effort(0, 0), -1
        self._window_began: float | None = None

    @contextlib.contextmanager
    def timing(self, tokens: int) -> Iterator[None]:
        """Enter this around a forward pass. The hooks come after those that gather a module's weights."""
        began: dict[torch.nn.Module, Any] = {}

        def begin(module: torch.nn.Module, *_: object) -> None:
            began[module] = self._mark()

        def end(module: torch.nn.Module, *_: object) -> None:
            self._marks.append((began.pop(module), self._mark()))

        with contextlib.ExitStack() as hooks:
            for module in self._modules if tokens else ():
                hooks.enter_context(module.register_forward_pre_hook(begin))
                hooks.enter_context(module.register_forward_hook(end, prepend=True))
            yield
        self._effort = self._effort._replace(tokens=self._effort.tokens + tokens)

    @property
    def is_due(self) -> bool:
        return self._window_began is not None and time.monotonic() - self._window_began >= _WINDOW_SECONDS

    def end_step(self, is_due: bool) -> None:
        """Call it once the device has finished the step. All ranks must agree on whether the window `is_due`."""
        seconds = sum(b - a if isinstance(a, float) else a.elapsed_time(b) / 1000 for a, b in self._marks)
        self._effort = self._effort._replace(seconds=self._effort.seconds + seconds)
        self._marks.clear()
        if is_due:
            slow = slowest(self._group.gather(self._effort))
            self.found = slow if slow and slow.rank == self._suspect else None
            self._suspect = slow.rank if slow else -1
        if is_due or self._window_began is None:  # the first step is left out, as it compiles and tunes kernels
            self._effort, self._window_began = Effort(0, 0), time.monotonic()

    def _mark(self) -> Any:
        """A GPU runs behind its host, so there the time is taken when the stream gets this far."""
        if self._group.device.type == "cpu":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event
