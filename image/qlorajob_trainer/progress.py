"""Counts a training's steps, tokens and time, and reports them to the supervisor."""

import dataclasses
import statistics
import threading
import time
from typing import Any

from qlorajob.api.base import Model
from qlorajob.api.report import Choices, Report
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.messages import SavesOnStop
from qlorajob_supervisor.protocol.records import ProgressRecord

_REPORT_EVERY_SECONDS = 1.0


class History(Model, frozen=False):
    """The training so far, across attempts."""

    eval_loss_before: float | None = None
    losses: list[float] = []
    tokens: int = 0
    seconds: float = 0.0


class ProgressMeter:
    def __init__(self, total_steps: int) -> None:
        # Each record repeats all that is known, since the operator may read only the last.
        self._record, self._total_steps = ProgressRecord(total_steps=total_steps), total_steps
        self._lock = threading.Lock()  # a checkpoint is reported from the thread that commits it

    def start(self, history: History, choices: Choices) -> None:
        """Start this attempt's clock. From now on a signal saves a checkpoint, and a remedy may shrink the passes."""
        self.history, self._tokens, self._speeds = history, 0, list[float]()
        self._started_at = self._stepped_at = self._saved_at = time.monotonic()
        self._record = ProgressRecord.from_wire(choices.to_wire())
        channel.send(SavesOnStop())
        self._report(total_steps=self._total_steps, from_step=self.steps_done, checkpoint_step=self.steps_done)

    def add_step(self, loss: float, tokens: int, straggler: tuple[int, float] | None = None) -> None:
        rank, slowdown = straggler or (None, None)
        with self._lock:
            self._record = dataclasses.replace(self._record, straggler_rank=rank, straggler_slowdown=slowdown)
            began_at, self._stepped_at = self._stepped_at, time.monotonic()
            self.history.losses.append(loss)
            self.history.tokens += tokens
            self.history.seconds += self._stepped_at - began_at
            self._tokens += tokens
            self._speeds.append(tokens / (self._stepped_at - began_at))
            if self._stepped_at - self._reported_at >= _REPORT_EVERY_SECONDS:
                self._report()

    def restart_checkpoint_clock(self) -> None:
        self._saved_at = time.monotonic()

    def add_checkpoint(self, step: int) -> None:
        """Report a committed checkpoint. The record has its last step's time, as it shows no progress since then."""
        with self._lock:
            self._report(made_at=self._stepped_at, checkpoint_step=step)

    def report_finished(self, report: Report) -> None:
        """Report the whole training's figures. An attempt that only exports has made no step of its own."""
        steps, loss, speed = len(report.losses), round(report.losses[-1], 4), round(report.tokens_per_second)
        channel.send(dataclasses.replace(self._record, step=steps, loss=loss, tokens_per_second=speed))

    @property
    def steps_done(self) -> int:
        return len(self.history.losses)

    @property
    def seconds_since_checkpoint(self) -> float:
        return time.monotonic() - self._saved_at

    @property
    def median_speed(self) -> float | None:
        """Tokens a second in this attempt's typical step, which neither warms up nor follows a checkpoint."""
        return round(statistics.median(self._speeds), 1) if self._speeds else None

    def _report(self, made_at: float | None = None, **changes: Any) -> None:
        seconds, made = self._stepped_at - self._started_at, len(self._speeds)
        self._record = dataclasses.replace(
            self._record,
            step=self.steps_done,
            loss=round(self.history.losses[-1], 4) if self.history.losses else None,
            tokens_per_second=round(self._tokens / seconds) if made else None,
            eta_seconds=round((self._total_steps - self.steps_done) * seconds / made) if made else None,
            **changes,
        )
        self._reported_at = time.monotonic()
        channel.send(dataclasses.replace(self._record, made_at=made_at))
