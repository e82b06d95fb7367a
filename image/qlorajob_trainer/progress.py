"""Counts a training's steps, tokens and time, and reports them to the supervisor."""

import dataclasses
import statistics
import threading
import time
from collections.abc import Sequence
from typing import Any

from qlorajob.api.base import Model
from qlorajob.api.report import Choices, EvaluationResult, Report
from qlorajob.api.spec import Evaluation
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.messages import SavesOnStop
from qlorajob_supervisor.protocol.records import ProgressRecord

_REPORT_EVERY_SECONDS = 1.0
_METRICS = ("rewardAccuracy", "rewardMargin")


class History(Model, frozen=False):
    """The training so far, across attempts."""

    eval_loss_before: float | None = None
    source_losses_before: dict[str, float] = {}
    answers_before: list[str] = []
    losses: list[float] = []
    metrics: dict[str, list[float]] = {}
    evaluations: list[EvaluationResult] = []
    tokens: int = 0
    seconds: float = 0.0

    @property
    def best(self) -> EvaluationResult | None:
        """The first of the evaluations with the lowest loss."""
        return min(self.evaluations, key=lambda each: each.loss, default=None)

    def kept(self, settings: Evaluation) -> EvaluationResult | None:
        """Return the evaluation of the adapter that a finished training saves."""
        return self.best if settings.keeps_best or not self.evaluations else self.evaluations[-1]

    def is_out_of(self, patience: int | None) -> bool:
        """Say whether this many evaluations have followed the best one."""
        best = self.best
        return bool(best and patience and sum(each.step > best.step for each in self.evaluations) >= patience)


class ProgressMeter:
    def __init__(self, total_steps: int) -> None:
        # Each record repeats all that is known, since the operator may read only the last.
        self._record, self._total_steps = ProgressRecord(total_steps=total_steps), total_steps
        self._from_step: int | None = None
        self._lock = threading.Lock()  # a checkpoint is reported from the thread that commits it

    def start(self, history: History, choices: Choices) -> None:
        """Start this attempt's clock. From now on a signal saves a checkpoint, and a remedy may shrink the passes."""
        self.history, self._tokens, self._speeds = history, 0, list[float]()
        self._from_step = self.steps_done
        self._started_at = self._stepped_at = self._saved_at = time.monotonic()
        self._record = ProgressRecord.from_wire(choices.to_wire())
        channel.send(SavesOnStop())
        self._report(total_steps=self._total_steps, from_step=self.steps_done, checkpoint_step=self.steps_done)

    def add_step(
        self, loss: float, tokens: int, straggler: tuple[int, float] | None = None, rewards: Sequence[float] = ()
    ) -> None:
        rank, slowdown = straggler or (None, None)
        with self._lock:
            self._record = dataclasses.replace(self._record, straggler_rank=rank, straggler_slowdown=slowdown)
            began_at, self._stepped_at = self._stepped_at, time.monotonic()
            self.history.losses.append(loss)
            for name, value in zip(_METRICS, rewards, strict=False):
                self.history.metrics.setdefault(name, []).append(value)
            self.history.tokens += tokens
            self.history.seconds += self._stepped_at - began_at
            self._tokens += tokens
            self._speeds.append(tokens / (self._stepped_at - began_at))
            if self._stepped_at - self._reported_at >= _REPORT_EVERY_SECONDS:
                self._report()

    def add_evaluation(self, result: EvaluationResult) -> None:
        """Report an evaluation. Its time counts towards the time left, and not towards the next step's speed."""
        with self._lock:
            self.history.evaluations.append(result)
            self._stepped_at = time.monotonic()
            self._report()

    def restart_checkpoint_clock(self) -> None:
        self._saved_at = time.monotonic()

    def add_checkpoint(self, step: int) -> None:
        """Report a committed checkpoint. The record has its last step's time, as it shows no progress since then."""
        with self._lock:
            self._report(made_at=self._stepped_at, checkpoint_step=step)

    def report_finished(self, report: Report) -> None:
        """Report the whole training's figures. An attempt that only exports has made no step of its own."""
        speed = round(report.tokens_per_second)
        figures = _latest_figures(History.model_validate(report.to_wire()))
        channel.send(dataclasses.replace(self._record, step=len(report.losses), tokens_per_second=speed, **figures))

    @property
    def steps_done(self) -> int:
        return len(self.history.losses)

    @property
    def step_range(self) -> tuple[int, int] | tuple[None, None]:
        """The steps that had been made when this attempt began, and that have been made now. Any thread may ask."""
        return (None, None) if self._from_step is None else (self._from_step, self.steps_done)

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
            tokens_per_second=round(self._tokens / seconds) if made else None,
            eta_seconds=round((self._total_steps - self.steps_done) * seconds / made) if made else None,
            **_latest_figures(self.history),
            **changes,
        )
        self._reported_at = time.monotonic()
        channel.send(dataclasses.replace(self._record, made_at=made_at))


def _latest_figures(history: History) -> dict[str, Any]:
    """Return the fields of a progress record that follow from the history."""
    accuracies, margins = (history.metrics.get(name, []) for name in _METRICS)
    held_out, best = [each.loss for each in history.evaluations], history.best
    series = {"loss": history.losses, "reward_accuracy": accuracies, "reward_margin": margins, "eval_loss": held_out}
    figures = {name: round(values[-1], 4) for name, values in series.items() if values}
    return figures | ({"best_eval_loss": round(best.loss, 4), "best_step": best.step} if best else {})
