"""The training loop: accumulate a step's gradients, update the adapter, and agree on when to save and stop."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

import torch

from qlorajob_supervisor.protocol import channel
from qlorajob_trainer import optimizers
from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.examples import Examples
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.parallel_model import ParallelModel
from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.objectives.objective import ObjectiveFunction
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import ProgressMeter
from qlorajob_trainer.replay import RowTracer
from qlorajob_trainer.stragglers import StragglerWatch
from qlorajob_trainer.trackers import Trackers

# Under fp16 an overflowing gradient is routine: the step is skipped, and the loss scale is halved.
_MOST_FP16_OVERFLOWS_IN_A_ROW = 29
_EVALUATED_AT_ONCE_PER_RANK = 128


class TrainingLoop:
    def __init__(
        self,
        setup: Setup,
        model: ParallelModel,
        objective: ObjectiveFunction,
        micro_batches: Callable[[Sequence[Example]], list[MicroBatch]],
    ) -> None:
        """`micro_batches` gives this rank's part of a step, on its device."""
        self.setup, self.model, self.objective, self.micro_batches = setup, model, objective, micro_batches
        self._tracer = RowTracer(model, setup.group, objective.summed_loss)
        self._stragglers = StragglerWatch(setup.group, model.timed_modules)

    def run(self, meter: ProgressMeter, checkpointer: Checkpointer, trackers: Trackers) -> bool:
        """Make the remaining steps. Return False if the ranks have saved and stopped early, as they were asked to."""
        with contextlib.closing(checkpointer):
            self._make_steps(meter, checkpointer, trackers)
            checkpointer.finish()
        return meter.steps_done == self.setup.total_steps

    def _make_steps(self, meter: ProgressMeter, checkpointer: Checkpointer, trackers: Trackers) -> None:
        def when_committed(step: int) -> None:
            meter.add_checkpoint(step)
            trackers.upload()

        setup, training, overflows = self.setup, self.setup.plan.training, 0
        for step in range(meter.steps_done + 1, setup.total_steps + 1):
            # Seeding each step makes dropout the same after a resume, with no generator's state to save.
            torch.manual_seed(hash((training.seed, step - 1, setup.group.rank)) % 2**63)
            examples = [setup.data.train[index] for index in setup.order.examples_of(step - 1)]
            learning_rate = optimizers.learning_rate(training, self.model.scheduled_steps, setup.total_steps)
            self._tracer.begin("training", step)
            own_loss, grad_norm = self.train_step(examples, learning_rate)

            # Only one pod may have had the signal, and a rank that saved alone would leave the others waiting.
            is_due = meter.seconds_since_checkpoint >= training.checkpoint_every_seconds
            flags = channel.stop_requested(), is_due, self._stragglers.is_due
            loss, stops, dues, comparisons = setup.group.sum(own_loss, *flags)
            overflows = 0 if math.isfinite(grad_norm) else overflows + 1
            if not math.isfinite(loss):
                self._tracer.fail_as_diverged(f"loss is {loss} at step {step}", loss_is_finite=False)
            if overflows > (_MOST_FP16_OVERFLOWS_IN_A_ROW if self._scales_loss else 0):
                self._tracer.fail_as_diverged(f"grad_norm is {grad_norm} at step {step}", loss_is_finite=True)
            self._stragglers.end_step(bool(comparisons))
            meter.add_step(loss, sum(len(example.tokens) for example in examples), self._stragglers.found)
            trackers.log(step, loss, grad_norm, learning_rate, step / setup.order.steps_per_epoch)

            checkpointer.require_no_failure()
            if stops or dues or step % training.checkpoint_every_steps == 0 or step == setup.total_steps:
                self._tracer.begin("saving", step)
                checkpointer.save(self.model.state(), meter.history, functools.partial(when_committed, step))
                meter.restart_checkpoint_clock()
            if stops:
                break

    def train_step(self, examples: Sequence[Example], learning_rate: float) -> tuple[float, float]:
        """Make one optimizer step. Return this rank's part of its loss, and the gradient norm."""
        model = self.model
        accelerator, module, optimizer = model.accelerator, model.module, model.optimizer
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        batches, denominator, losses = self.micro_batches(examples), self.objective.denominator(examples), []
        self._tracer.forget_passes()
        with linear4bit.adapters_cast_once(module):
            for batch in batches:
                with self._tracer.in_pass(batch), model.accumulating(is_last=batch is batches[-1]):
                    with self._stragglers.timing(batch.inputs["input_ids"].numel() if batch.examples else 0):
                        loss = self._summed_loss(batch) / denominator
                    accelerator.backward(loss * self.setup.group.world_size)  # undoes the averaging over ranks
                losses.append(loss.detach())
        self._tracer.end_passes()
        norm = model.clip_gradients(self.setup.plan.training.max_grad_norm or math.inf)
        if math.isfinite(norm) or self._scales_loss:  # a replay needs the weights as they were
            optimizer.step()
        optimizer.zero_grad()
        grad_norm = math.inf if optimizer.step_was_skipped else norm
        model.scheduled_steps += math.isfinite(grad_norm)  # fused AdamW skips a step unseen by accelerate
        return float(sum(losses)), grad_norm

    def evaluate(self, examples: Examples | Sequence[Example], step: int | None = None) -> float | None:
        """Return the loss on the examples, or None if there are none. `step` is the last one that was made."""
        module, total, denominator = self.model.module, 0.0, 0
        at_once = _EVALUATED_AT_ONCE_PER_RANK * self.setup.group.world_size
        self._tracer.begin("evaluation", step)
        module.eval()
        with torch.no_grad():
            for start in range(0, len(examples), at_once):
                some = [examples[index] for index in range(start, min(start + at_once, len(examples)))]
                self._tracer.forget_passes()
                losses = []
                for batch in self.micro_batches(some):
                    with self._tracer.in_pass(batch):
                        losses.append(self._summed_loss(batch))
                total += self.setup.group.sum(float(sum(losses)))[0]
                denominator += self.objective.denominator(some)
                if not math.isfinite(total):
                    self._tracer.fail_as_diverged(f"the held-out loss is {total}", loss_is_finite=False)
        module.train()
        return total / denominator if denominator else None

    @property
    def _scales_loss(self) -> bool:
        return self.setup.precision.mixed_precision == "fp16"

    def _summed_loss(self, batch: MicroBatch) -> torch.Tensor:
        log_probs = self.model.module(batch=batch)
        self._tracer.add_result(batch, log_probs)
        return self.objective.summed_loss(log_probs, batch)
