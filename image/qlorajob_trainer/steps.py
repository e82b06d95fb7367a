"""What happens around each optimizer step: the loss is checked and reported, and the ranks agree to save or stop."""

import dataclasses
import math
import statistics
import time
from typing import Any

import torch
from transformers import TrainerCallback

from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Training
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.messages import SavesOnStop
from qlorajob_supervisor.protocol.records import ProgressRecord
from qlorajob_trainer.batches import Passes
from qlorajob_trainer.checkpoints import History
from qlorajob_trainer.ranks import Ranks

_REPORT_EVERY_SECONDS = 1.0
# Under fp16 an overflowing gradient is routine: the scaler skips the step and halves its scale.
_OVERFLOWS_IN_A_ROW = 30


class StepKeeper(TrainerCallback):
    def __init__(self, training: Training, passes: Passes, ranks: Ranks, choices: dict[str, Any]) -> None:
        """`choices` are what this attempt has settled on, for its progress records."""
        self._training, self._passes, self._ranks, self._choices = training, passes, ranks, choices
        self.stopped = False
        self.begin(History())

    def begin(self, history: History) -> None:
        self._before, self._losses = history, list(history.losses)
        self._tokens = self._overflows = 0
        self._speeds: list[float] = []
        self._checkpoint_step = len(history.losses)
        self._started_at = self._reported_at = self._stepped_at = self._saved_at = time.monotonic()

    @property
    def history(self) -> History:
        seconds = self._before.seconds + self._stepped_at - self._started_at
        update = {"losses": self._losses, "tokens": self._before.tokens + self._tokens, "seconds": seconds}
        return self._before.model_copy(update=update)

    @property
    def median_speed(self) -> float | None:
        """Tokens a second in this attempt's typical step, which neither warms up nor follows a checkpoint."""
        return round(statistics.median(self._speeds), 1) if self._speeds else None

    @property
    def attempt_facts(self) -> dict[str, Any]:
        """Every progress record holds these, since the operator may read only the last."""
        return {"fromStep": len(self._before.losses), "checkpointStep": self._checkpoint_step, **self._choices}

    def announce(self) -> None:
        """From the first report on, a signal saves a checkpoint, and a smaller micro-batch would save memory."""
        channel.send(SavesOnStop())
        self.report()

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.announce()

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        # So that dropout is the same after a resume, with no generator's state to save.
        torch.manual_seed(hash((self._training.seed, state.global_step, self._ranks.rank)) % 2**63)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Only one pod may have had the signal, and a rank that saved alone would leave the others waiting.
        is_due = time.monotonic() - self._saved_at >= self._training.checkpoint_every_seconds
        stops, dues = self._ranks.total(channel.stop_requested(), is_due)
        self.stopped = stops > 0 and state.global_step < state.max_steps
        control.should_save |= self.stopped or dues > 0
        control.should_training_stop |= self.stopped

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" not in logs:
            return
        self._overflows = 0 if math.isfinite(logs.get("grad_norm", 0)) else self._overflows + 1
        for name in ("loss",) if args.fp16 and self._overflows < _OVERFLOWS_IN_A_ROW else ("loss", "grad_norm"):
            if not math.isfinite(logs.get(name, 0)):
                raise channel.Diagnosed(Reason.LOSS_DIVERGED, f"{name} is {logs[name]} at step {state.global_step}")
        tokens = sum(len(example.tokens) for example in self._passes.examples_of(len(self._losses)))
        self._tokens += tokens
        self._losses.append(logs["loss"])
        began_at, self._stepped_at = self._stepped_at, time.monotonic()
        self._speeds.append(tokens / (self._stepped_at - began_at))
        if self._stepped_at - self._reported_at >= _REPORT_EVERY_SECONDS:
            self.report()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._checkpoint_step, self._saved_at = state.global_step, time.monotonic()
        self.report()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.report()

    def report(self) -> None:
        self._reported_at = time.monotonic()
        step, first_step = len(self._losses), len(self._before.losses)
        seconds, made = self._stepped_at - self._started_at, step - first_step
        progress = dataclasses.replace(
            ProgressRecord.from_wire(self.attempt_facts),
            step=step,
            total_steps=self._passes.total_steps,
            loss=round(self._losses[-1], 4) if self._losses else None,
            tokens_per_second=round(self._tokens / seconds) if made else None,
            eta_seconds=round((self._passes.total_steps - step) * seconds / made) if made else None,
        )
        channel.send(progress)
