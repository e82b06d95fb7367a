"""transformers.Trainer, fed so that a step's loss is the mean over its supervised tokens however it is split."""

from collections.abc import Callable
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerCallback

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import states
from qlorajob_trainer.batches import Passes
from qlorajob_trainer.checkpoints import Checkpoint, History
from qlorajob_trainer.forward.layouts import Batch
from qlorajob_trainer.kernels.linear4bit import AdapterCasts
from qlorajob_trainer.ranks import Ranks
from qlorajob_trainer.steps import StepKeeper


class _CastOnce(TrainerCallback):
    def __init__(self, model: Any) -> None:
        self._casts = AdapterCasts(model)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._casts.make()

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._casts.discard()


class QLoraTrainer(Trainer):
    """Saves and resumes in its own way, since Trainer's needs a disk that all ranks share, and the same ranks."""

    def __init__(
        self,
        model: Any,
        arguments: Any,
        passes: Passes,
        keeper: StepKeeper,
        ranks: Ranks,
        resumed: Checkpoint | None,
        evaluate: Callable[[], float | None],
        save: Callable[[Checkpoint], None],
    ) -> None:
        super().__init__(model=model, args=arguments, train_dataset=passes, callbacks=[keeper, _CastOnce(model)])
        if arguments.deepspeed and not self.is_deepspeed_enabled:
            raise Diagnosed(Reason.DEPENDENCY_MISMATCH, "accelerate has turned DeepSpeed off, and would use DDP")
        self.remove_callback(PrinterCallback)
        self.loss_is_scaled_for_ga = True
        self._keeper, self._ranks, self._resumed = keeper, ranks, resumed
        self._held_out_loss, self._commit = evaluate, save
        self._first_step = len(resumed.history.losses) if resumed else 0
        self.whole: states.State

    def get_train_dataloader(self) -> DataLoader:
        """Not prepared by accelerate, which would split this rank's passes among the ranks again."""
        passes = range(self._first_step * self.train_dataset.per_step, len(self.train_dataset))
        return DataLoader(self.train_dataset, batch_size=None, sampler=passes)

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> tuple[list[Batch], None]:
        """Each pass carries its step's token count, so no collective is needed to find it.

        All go to the device now, as a copy between two passes would wait for the first to end.
        """
        return [send_to_device(next(epoch_iterator), device, non_blocking=True) for _ in range(num_batches)], None

    def compute_loss(self, model: Any, inputs: Batch, **_: Any) -> torch.Tensor:
        # The ranks' gradients are averaged, and the step needs their sum.
        summed = self.train_dataset.splitter.objective.summed_loss(model, inputs)
        return summed * self.args.world_size / inputs["supervised_in_step"]

    def floating_point_ops(self, _: Batch) -> int:
        """Trainer would count the model's parameters at every pass, for a figure that nothing reads."""
        return 0

    def _prepare_for_training(self, *arguments: Any) -> Any:
        prepared = super()._prepare_for_training(*arguments)
        self.whole = (
            states.Sharded(self.model, self.deepspeed, self._ranks)
            if self.is_deepspeed_enabled
            else states.Replicated(self.model, self.optimizer)
        )
        if resumed := self._resumed:
            self._restore(resumed)
        else:
            self._keeper.announce()  # before the evaluation, which may itself run out of memory
        self._keeper.begin(resumed.history if resumed else History(eval_loss_before=self._held_out_loss()))
        return prepared

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.state.global_step = self._first_step
        self.whole.restore(checkpoint.weights, checkpoint.moments)
        self.lr_scheduler.last_epoch = checkpoint.scheduled_steps - 1
        self.lr_scheduler._initial_step()
        if self.args.fp16 and checkpoint.loss_scale and self.is_deepspeed_enabled:
            self.deepspeed.optimizer.loss_scaler.cur_scale = checkpoint.loss_scale
        elif self.args.fp16 and checkpoint.loss_scale:
            scaler = self.accelerator.scaler
            scaler.load_state_dict(scaler.state_dict() | {"scale": checkpoint.loss_scale})

    def _save_checkpoint(self, *_: Any) -> None:
        scale = None
        if self.args.fp16:
            scale = self.deepspeed.optimizer.cur_scale if self.deepspeed else self.accelerator.scaler.get_scale()
        scheduled = self.lr_scheduler.last_epoch
        self._commit(Checkpoint(self.whole.weights(), self.whole.moments(), scheduled, scale, self._keeper.history))
