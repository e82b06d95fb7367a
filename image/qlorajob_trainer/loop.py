"""The training loop: accumulate a step's gradients, update the adapter, and agree on when to save and stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol import channel
from qlorajob_trainer import optimizers
from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.examples import Examples
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.parallel_model import ParallelModel
from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.objectives.objective import Objective
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import ProgressMeter
from qlorajob_trainer.trackers import Trackers

# Under fp16 an overflowing gradient is routine: the step is skipped, and the loss scale is halved.
_MOST_FP16_OVERFLOWS_IN_A_ROW = 29
_EVALUATED_AT_ONCE_PER_RANK = 128


@dataclass
class TrainingLoop:
    setup: Setup
    model: ParallelModel
    objective: Objective
    micro_batches: Callable[[Sequence[Example]], list[MicroBatch]]
    """Gives this rank's part of a step, on its device."""

    def run(self, meter: ProgressMeter, checkpointer: Checkpointer, trackers: Trackers) -> bool:
        """Make the remaining steps. Return False if the ranks have saved and stopped early, as they were asked to."""
        setup, training, overflows = self.setup, self.setup.plan.training, 0
        for step in range(meter.steps_done + 1, setup.total_steps + 1):
            # Seeding each step makes dropout the same after a resume, with no generator's state to save.
            torch.manual_seed(hash((training.seed, step - 1, setup.group.rank)) % 2**63)
            examples = [setup.data.train[index] for index in setup.order.examples_of(step - 1)]
            learning_rate = optimizers.learning_rate(training, self.model.scheduled_steps, setup.total_steps)
            own_loss, grad_norm = self.train_step(examples, learning_rate)

            # Only one pod may have had the signal, and a rank that saved alone would leave the others waiting.
            is_due = meter.seconds_since_checkpoint >= training.checkpoint_every_seconds
            loss, stops, dues = setup.group.sum(own_loss, channel.stop_requested(), is_due)
            _require_finite(loss, f"loss is {loss} at step {step}")
            overflows = 0 if math.isfinite(grad_norm) else overflows + 1
            if setup.precision.dtype != torch.float16 or overflows > _MOST_FP16_OVERFLOWS_IN_A_ROW:
                _require_finite(grad_norm, f"grad_norm is {grad_norm} at step {step}")
            meter.add_step(loss, sum(len(example.tokens) for example in examples))
            trackers.log(step, loss, grad_norm, learning_rate, step / setup.order.steps_per_epoch)

            if stops or dues or step % training.checkpoint_every_steps == 0 or step == setup.total_steps:
                checkpointer.save(self.model.state(), meter.history)
                trackers.upload()
                meter.add_checkpoint()
            if stops:
                break
        return meter.steps_done == setup.total_steps

    def train_step(self, examples: Sequence[Example], learning_rate: float) -> tuple[float, float]:
        """Make one optimizer step. Return this rank's part of its loss, and the gradient norm."""
        model = self.model
        accelerator, module, optimizer = model.accelerator, model.module, model.optimizer
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        batches, denominator, losses = self.micro_batches(examples), self.objective.denominator(examples), []
        with linear4bit.adapters_cast_once(module):
            for batch in batches:
                with model.accumulating(is_last=batch is batches[-1]):
                    loss = self.objective.summed_loss(module(batch=batch), batch) / denominator
                    accelerator.backward(loss * self.setup.group.world_size)  # undoes the averaging over ranks
                losses.append(loss.detach())
        norm = model.clip_gradients(self.setup.plan.training.max_grad_norm or math.inf)
        optimizer.step()
        optimizer.zero_grad()
        grad_norm = math.inf if optimizer.step_was_skipped else norm
        model.scheduled_steps += math.isfinite(grad_norm)  # fused AdamW skips a step unseen by accelerate
        return float(sum(losses)), grad_norm

    def evaluate(self, examples: Examples | Sequence[Example]) -> float | None:
        """Return the loss on the examples, or None if there are none."""
        module, total, denominator = self.model.module, 0.0, 0
        at_once = _EVALUATED_AT_ONCE_PER_RANK * self.setup.group.world_size
        module.eval()
        with torch.no_grad():
            for start in range(0, len(examples), at_once):
                some = [examples[index] for index in range(start, min(start + at_once, len(examples)))]
                total += float(sum(self.objective.summed_loss(module(batch=b), b) for b in self.micro_batches(some)))
                denominator += self.objective.denominator(some)
        module.train()
        (total,) = self.setup.group.sum(total)
        _require_finite(total, f"the held-out loss is {total}")
        return total / denominator if denominator else None


def _require_finite(value: float, message: str) -> None:
    if not math.isfinite(value):
        raise channel.Diagnosed(Reason.LOSS_DIVERGED, message)
