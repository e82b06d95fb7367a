"""Tells the supervisor whether a rank is working. It changes nothing that the rank computes."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import threading
import time
import traceback
from typing import Any, Counter

from qlorajob_supervisor import stacks
from qlorajob_supervisor.in_rank import flight_recorder
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.messages import Heartbeat, RankEnded
from qlorajob_supervisor.protocol.records import ProgressRecord

_HEARTBEAT_SECONDS = 0.5
_REPORT_EVERY_SECONDS = 1.0
_WATCH_FORWARD_AFTER_SECONDS = 2.0
_MAX_FRAMES = 80


class Probe(threading.Thread):
    """A thread that counts the rank's optimizer steps and sends a heartbeat with the main thread's stack."""

    def __init__(self, reports_steps: bool) -> None:
        super().__init__(name="qlorajob-probe", daemon=True)
        self._reports_steps = reports_steps
        self._steps_by_optimizer: Counter[int] = collections.Counter()
        self._steps = 0
        self._work = 0
        self._worked_at = time.monotonic()
        self._stepped_at = self._reported_at = 0.0
        self._reported_steps = 0
        self._counts_steps = False
        self._forward_hook: Any = None
        self._stack: list[stacks.Frame] = []

    def run(self) -> None:
        while True:
            # torch is not imported here, because the script may first set variables that torch reads.
            if not self._counts_steps:
                self._count_steps_once_torch_is_loaded()
            elif self._forward_hook is None and time.monotonic() - self._worked_at > _WATCH_FORWARD_AFTER_SECONDS:
                self._watch_for_one_forward_pass()
            self._send_heartbeat()
            time.sleep(_HEARTBEAT_SECONDS if self._counts_steps else _HEARTBEAT_SECONDS / 5)

    def report_last_step(self) -> None:
        """Send a script's newest step, if it has not been sent. The built-in trainer reports its own."""
        steps = self._steps
        if self._reports_steps and steps > self._reported_steps:
            self._reported_steps, self._reported_at = steps, time.monotonic()
            channel.send(ProgressRecord(step=steps, made_at=self._stepped_at))

    def report_end(self, failed: bool, stack: list[stacks.Frame]) -> None:
        """Say that the rank is ending, and after which collective, so that one which ends too early is known."""
        kept = stacks.key_frames(stack, innermost=2)
        channel.send(RankEnded(failed, kept, self._steps, flight_recorder.current_collective()))

    def _send_heartbeat(self) -> None:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        walked = traceback.walk_stack(frame) if frame else ()
        stack = [stacks.Frame(at.f_code.co_filename, line or 0, at.f_code.co_name) for at, line in walked]
        del frame, walked  # they would keep the main thread's tensors alive
        stack = stacks.without_wrapper(reversed(stack[:_MAX_FRAMES]))
        is_still = stack == self._stack
        in_collective = is_still and flight_recorder.has_unfinished_collective()
        self._stack = stack
        collective = None
        if channel.pod_is_idle():
            _use_the_ranks_gpu()
            collective = flight_recorder.current_collective()
        channel.send(Heartbeat(threading.get_native_id(), self._steps, self._work, stack, in_collective, collective))
        if time.monotonic() - self._reported_at > _REPORT_EVERY_SECONDS:
            self.report_last_step()

    def _count_steps_once_torch_is_loaded(self) -> None:
        register = getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)
        if register:
            register(self._on_step)
            self._counts_steps = True

    def _on_step(self, optimizer: object, *_: object) -> None:
        self._steps_by_optimizer[id(optimizer)] += 1
        self._steps = max(self._steps, self._steps_by_optimizer[id(optimizer)])
        self._note_work()
        self._stepped_at = self._worked_at

    def _watch_for_one_forward_pass(self) -> None:
        """Count the next forward pass as work, since an evaluation makes no optimizer steps.

        The hook removes itself, because a lasting one would slow down every call of a module.
        """
        modules = sys.modules["torch.nn.modules.module"]
        if "torch._inductor.compile_fx" not in sys.modules:  # a new global hook would recompile a compiled model
            self._forward_hook = modules.register_module_forward_pre_hook(self._on_forward)

    def _on_forward(self, *_: object) -> None:
        hook, self._forward_hook = self._forward_hook, None
        if hook is not None:
            hook.remove()
        self._note_work()

    def _note_work(self) -> None:
        self._work += 1
        self._worked_at = time.monotonic()


def _use_the_ranks_gpu() -> None:
    """NCCL's recorder queries CUDA. From a new thread that could create a second context, on the first GPU."""
    with contextlib.suppress(Exception):  # torch is not loaded yet, or has no CUDA
        torch = sys.modules["torch"]
        if torch.cuda.is_initialized():
            own_first = sorted(
                range(torch.cuda.device_count()), key=lambda index: str(index) != os.environ["LOCAL_RANK"]
            )
            torch.cuda.set_device(next(filter(torch._C._cuda_hasPrimaryContext, own_first)))
