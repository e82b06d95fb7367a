"""The training loop: accumulate a step's gradients, update the adapter, and agree on when to save and stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol import channel
from qlorajob_trainer import optimizers
from qlorajob_trainer.checkpoint.checkpointer import Checkpoint, Checkpointer
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.parallel_model import ParallelModel
from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.objectives.objective import Objective
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import ProgressMeter
from qlorajob_trainer.trackers import Trackers

# Under fp16 an overflowing gradient is routine: the step is skipped, and the loss scale is halved.
_MOST_FP16_OVERFLOWS_IN_A_ROW = 30


@dataclass
class TrainingLoop:
    setup: Setup
    model: ParallelModel
    objective: Objective
    micro_batches: Callable[[Sequence[Example]], list[MicroBatch]]
    """Gives this rank's part of a step."""
    checkpointer: Checkpointer
    meter: ProgressMeter
    trackers: Trackers

    def __post_init__(self) -> None:
        self._fused_layers = linear4bit.fused_layers(self.model.module)
        self._overflows = 0

    def run(self, scheduled_steps: int) -> bool:
        """Make the remaining steps. Return False if the ranks have saved and stopped early, as they were asked to.

        `scheduled_steps` is the position in the learning-rate schedule, which a step that fp16 skips does not advance.
        """
        setup, training = self.setup, self.setup.plan.training
        for step in range(self.meter.steps_done + 1, setup.total_steps + 1):
            # Seeding each step makes dropout the same after a resume, with no generator's state to save.
            torch.manual_seed(hash((training.seed, step - 1, setup.group.rank)) % 2**63)
            examples = [setup.data.train[index] for index in setup.order.examples_of(step - 1)]
            learning_rate = optimizers.learning_rate(training, scheduled_steps, setup.total_steps)
            own_loss, grad_norm = self.train_step(examples, learning_rate)

            # Only one pod may have had the signal, and a rank that saved alone would leave the others waiting.
            is_due = self.meter.seconds_since_checkpoint >= training.checkpoint_every_seconds
            loss, stops, dues = setup.group.sum(own_loss, channel.stop_requested(), is_due)
            self._require_finite(step, loss, grad_norm)
            scheduled_steps += math.isfinite(grad_norm)
            self.meter.add_step(loss, sum(len(example.tokens) for example in examples))
            self.trackers.log(step, loss, grad_norm, learning_rate, step / setup.order.steps_per_epoch)

            if stops or dues or step % training.checkpoint_every_steps == 0 or step == setup.total_steps:
                self.checkpointer.save(Checkpoint(self.model.state(), scheduled_steps, self.meter.history))
                self.trackers.upload()
                self.meter.add_checkpoint()
            if stops:
                break
        return self.meter.steps_done == setup.total_steps

    def train_step(self, examples: Sequence[Example], learning_rate: float) -> tuple[float, float]:
        """Make one optimizer step. Return this rank's part of its loss, and the gradient norm."""
        model, world_size = self.model, self.setup.group.world_size
        for group in model.optimizer.param_groups:
            group["lr"] = learning_rate
        denominator, losses = self.objective.denominator(examples), []
        batches = self.micro_batches(examples)  # all go to the device now, as a later copy would wait for a pass to end
        with linear4bit.adapters_cast_once(self._fused_layers):
            for batch in batches:
                with model.accumulating(is_last=batch is batches[-1]):
                    loss = self.objective.summed_loss(model.module(batch=batch), batch) / denominator
                    model.accelerator.backward(loss * world_size)  # undoes the averaging over ranks
                losses.append(loss.detach())
        grad_norm = model.clip_and_step()
        return float(sum(losses)), grad_norm

    def _require_finite(self, step: int, loss: float, grad_norm: float) -> None:
        self._overflows = 0 if math.isfinite(grad_norm) else self._overflows + 1
        too_many = _MOST_FP16_OVERFLOWS_IN_A_ROW if self.setup.precision.dtype == torch.float16 else 1
        if not math.isfinite(loss):
            raise channel.Diagnosed(Reason.LOSS_DIVERGED, f"loss is {loss} at step {step}")
        if self._overflows >= too_many:
            raise channel.Diagnosed(Reason.LOSS_DIVERGED, f"grad_norm is {grad_norm} at step {step}")
