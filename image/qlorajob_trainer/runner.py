"""Loads the model, and fits its fast paths, micro-batches and activation checkpointing to this rank's device."""

from collections.abc import Sequence

import torch

from qlorajob.api.report import Choices
from qlorajob.api.status import DroppedOptimisation
from qlorajob_trainer import optimizers
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.ddp import DdpModel
from qlorajob_trainer.distributed.parallel_model import ForwardModule, ParallelModel
from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.kernels.selection import FastPathSelection
from qlorajob_trainer.kernels.trial import Trial
from qlorajob_trainer.models import adapter, blocks, loading
from qlorajob_trainer.preflight.setup import Setup


class ModelRunner:
    def __init__(self, setup: Setup) -> None:
        plan, self._setup = setup.plan, setup
        self.model = adapter.add(
            loading.load(plan, setup.base, setup.precision.dtype, setup.group.device), plan, setup.base
        )
        trial = Trial(self.model, setup.precision, setup.data.train.tokens, setup.budget.longest)
        selection = FastPathSelection(trial, setup.group)
        selection.choose(plan.device == "cuda", bool(plan.training.compile), plan.shards_weights)
        self._forward, self._sizes = selection.forward, setup.budget.choose(selection.paths)
        checkpointed = self._sizes.checkpointed_layers
        self._checkpointing = blocks.ActivationCheckpointing(self.model, checkpointed, selection.patches)
        selection.keep_dequantised(self._sizes.dequantised_layers)
        self.choices = Choices(
            micro_batch_size=self._sizes.splitter.max_examples,
            micro_batch_tokens=self._sizes.splitter.max_tokens,
            longest_example_tokens=setup.budget.longest,
            uncheckpointed_layers=self._sizes.uncheckpointed_layers,
            estimated_memory_bytes=self._sizes.estimated_bytes,
            optimisations=selection.used,
            optimisations_dropped=[DroppedOptimisation(name=n, reason=why) for n, why in selection.dropped.items()],
        )

    def micro_batches(self, examples: Sequence[Example]) -> list[MicroBatch]:
        """Return this rank's micro-batches of the examples, which are the same on all ranks."""
        own = self._sizes.splitter.split([len(example.tokens) for example in examples])[self._setup.group.rank]
        return [self._forward.collate([examples[index] for index in indexes]) for indexes in own]

    def log_probs(self, batch: MicroBatch) -> torch.Tensor:
        self._checkpointing.layers = self._sizes.layers_to_checkpoint(batch.lengths)
        return self._forward.log_probs(batch)

    def distribute(self) -> ParallelModel:
        """Give the model an optimizer, and wrap both for the plan's strategy. ZeRO-3 shards the weights here."""
        plan, mixed_precision = self._setup.plan, self._setup.precision.mixed_precision
        module, optimizer = (
            ForwardModule(self.model, self.log_probs).train(),
            optimizers.build(self.model, plan.training),
        )
        if not plan.deepspeed:
            return DdpModel(module, optimizer, plan, mixed_precision)
        from qlorajob_trainer.distributed.zero import ZeroModel  # importing DeepSpeed takes seconds and 100 MiB

        fused_layers = linear4bit.fused_layers(self.model)
        return ZeroModel(module, optimizer, plan, mixed_precision, blocks.of(self.model), fused_layers)
