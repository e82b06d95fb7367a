"""The training loop: accumulate gradients, update the adapter, evaluate, and agree on when to save and stop."""

import contextlib
import functools
import math
from collections.abc import Sequence

import torch

from qlorajob_supervisor.protocol import channel
from qlorajob_trainer import optimizers
from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.evaluation import held_out
from qlorajob_trainer.evaluation.scoring import Scorer, StopRequested
from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.objectives.objective import ObjectiveFunction
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import ProgressMeter
from qlorajob_trainer.stragglers import StragglerWatch
from qlorajob_trainer.trackers import Trackers

# Under fp16 an overflowing gradient is routine: the step is skipped, and the loss scale is halved.
_MOST_FP16_OVERFLOWS_IN_A_ROW = 29


class TrainingLoop:
    def __init__(self, setup: Setup, scorer: Scorer, objective: ObjectiveFunction) -> None:
        self.setup, self.scorer, self.objective = setup, scorer, objective
        self.model, self._tracer = scorer.model, scorer.tracer
        self._stragglers = StragglerWatch(setup.group, self.model.timed_modules)
        self._overflows = 0

    def run(self, meter: ProgressMeter, checkpointer: Checkpointer, trackers: Trackers) -> bool:
        """Make the remaining steps. Return False if the ranks have saved and stopped early, as they were asked to."""
        self._meter, self._checkpointer, self._trackers = meter, checkpointer, trackers
        self._saved_step, is_finished = meter.steps_done, False
        with contextlib.closing(checkpointer):
            with contextlib.suppress(StopRequested):
                self._make_steps()
                is_finished = True
            self._save()
            checkpointer.finish()
        return is_finished

    def _make_steps(self) -> None:
        """Go on to the last step, or until the patience is used up."""
        self._evaluate_if_due()  # a checkpoint is saved before its step's evaluation
        patience = self.setup.plan.evaluation.patience
        while self._meter.steps_done < self.setup.total_steps and not self._meter.history.is_out_of(patience):
            self._make_step(self._meter.steps_done + 1)
            self._evaluate_if_due()

    def _make_step(self, step: int) -> None:
        setup, training, meter = self.setup, self.setup.plan.training, self._meter
        # Seeding each step makes dropout the same after a resume, with no generator's state to save.
        torch.manual_seed(hash((training.seed, step - 1, setup.group.rank)) % 2**63)
        examples = [setup.data.train[index] for index in setup.order.examples_of(step - 1)]
        learning_rate = optimizers.learning_rate(training, self.model.scheduled_steps, setup.total_steps)
        self._tracer.begin("training", step)
        own_shares, grad_norm = self.train_step(examples, learning_rate)

        # Only one pod may have had the signal, and a rank that saved alone would leave the others waiting.
        is_due = meter.seconds_since_checkpoint >= training.checkpoint_every_seconds
        flags = channel.stop_requested(), is_due, self._stragglers.is_due
        stops, dues, comparisons, loss, *rewards = setup.group.sum(*flags, *own_shares)
        self._require_finite(step, loss, grad_norm)
        self._stragglers.end_step(bool(comparisons))
        tokens = sum(len(each.tokens) for example in examples for each in example.sequences)
        meter.add_step(loss, tokens, self._stragglers.found, rewards)
        self._trackers.log(step, loss, grad_norm, learning_rate, step / setup.order.steps_per_epoch)
        self._trackers.log_rewards(step, rewards)

        self._checkpointer.require_no_failure()
        if stops and step < setup.total_steps:
            raise StopRequested
        if dues or step % training.checkpoint_every_steps == 0 or step == setup.total_steps:
            self._save()

    def train_step(self, examples: Sequence[Example], learning_rate: float) -> tuple[list[float], float]:
        """Make one optimizer step. Return this rank's part of its loss and of any rewards, and the gradient norm."""
        model, objective = self.model, self.objective.for_step(examples, self.scorer.log_probs)
        accelerator, module, optimizer = model.accelerator, model.module, model.optimizer
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        batches, shares = self.scorer.micro_batches([*map(objective.scored, examples)]), []
        denominator = objective.denominator(examples)
        self._tracer.begin_passes(objective.summed_loss)
        with linear4bit.adapters_cast_once(module):
            for batch in batches:
                with self._tracer.in_pass(batch), model.accumulating(is_last=batch is batches[-1]):
                    with self._stragglers.timing(batch.inputs["input_ids"].numel() if batch.examples else 0):
                        log_probs = module(batch=batch)
                    self._tracer.add_result(batch, log_probs)
                    share = objective.shares(log_probs, batch) / denominator
                    accelerator.backward(share[0] * self.setup.group.world_size)  # undoes the averaging over ranks
                shares.append(share.detach())
        self._tracer.end_passes()
        norm = model.clip_gradients(self.setup.plan.training.max_grad_norm or math.inf)
        if math.isfinite(norm) or self._scales_loss:  # a replay needs the weights as they were
            optimizer.step()
        optimizer.zero_grad()
        grad_norm = math.inf if optimizer.step_was_skipped else norm
        model.scheduled_steps += math.isfinite(grad_norm)  # fused AdamW skips a step unseen by accelerate
        return torch.stack(shares).sum(0).tolist(), grad_norm

    def _require_finite(self, step: int, loss: float, grad_norm: float) -> None:
        self._overflows = 0 if math.isfinite(grad_norm) else self._overflows + 1
        if not math.isfinite(loss):
            self._tracer.fail_as_diverged(f"loss is {loss} at step {step}", loss_is_finite=False)
        if self._overflows > (_MOST_FP16_OVERFLOWS_IN_A_ROW if self._scales_loss else 0):
            self._tracer.fail_as_diverged(f"grad_norm is {grad_norm} at step {step}", loss_is_finite=True)

    def _evaluate_if_due(self) -> None:
        setup, step, history = self.setup, self._meter.steps_done, self._meter.history
        settings, is_last = setup.plan.evaluation, step == setup.total_steps
        is_due = is_last or (step and settings.every_steps and step % settings.every_steps == 0)
        if not (is_due and setup.data.held_out) or (history.evaluations and history.evaluations[-1].step == step):
            return
        result = held_out.evaluate(self.scorer, setup.data, self.objective, step, may_stop=not is_last)
        self._meter.add_evaluation(result)
        self._trackers.log_evaluation(result)
        if settings.keeps_best and history.best is result:
            self._checkpointer.keep_as_best(self.model.state().weights)

    def _save(self) -> None:
        """Save the last step, unless it has been saved."""

        def when_committed(step: int) -> None:
            self._meter.add_checkpoint(step)
            self._trackers.upload()

        if (step := self._meter.steps_done) > self._saved_step:
            self._tracer.begin("saving", step)
            self._checkpointer.save(self.model.state(), self._meter.history, functools.partial(when_committed, step))
            self._meter.restart_checkpoint_clock()
            self._saved_step = step

    @property
    def _scales_loss(self) -> bool:
        return self.setup.precision.mixed_precision == "fp16"
