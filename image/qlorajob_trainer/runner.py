"""Loads the model, and fits its fast paths, micro-batches and activation checkpointing to this rank's device."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import torch

from qlorajob.api.reasons import Reason
from qlorajob.api.report import Choices
from qlorajob.api.status import DroppedOptimisation
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import optimizers
from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.data.rows import listed
from qlorajob_trainer.distributed.ddp import DdpModel
from qlorajob_trainer.distributed.fsdp import FsdpModel, Sharder
from qlorajob_trainer.distributed.parallel_model import ParallelModel
from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.kernels.selection import FastPathSelection
from qlorajob_trainer.kernels.trial import Trial
from qlorajob_trainer.models import adapter, blocks, census, experts
from qlorajob_trainer.models.quantized_model import QuantizedModel
from qlorajob_trainer.preflight import starting_point, trained_rows
from qlorajob_trainer.preflight.setup import Setup


class ModelRunner(torch.nn.Module):
    """The adapted model with its forward pass. It is a module because DDP and DeepSpeed must wrap the whole pass."""

    def __init__(self, setup: Setup, checkpointer: Checkpointer) -> None:
        super().__init__()
        plan, base, self._setup = setup.plan, setup.base, setup
        self.loaded = loaded = QuantizedModel(plan, base, setup.precision.dtype, setup.group.device)
        if plan.strategy != "fsdp":
            loaded.fill(loaded.layers)
        self.model = adapter.add(
            loaded.model, plan, base, trained_rows.choose(setup, loaded.model, checkpointer.token_rows())
        )
        starting_point.load_into(self.model, base)
        if plan.objective.type != "sft":
            _without_own_dropout(self.model)
        self.starting_weights = checkpointer.weights_it_replaces(self.model) if setup.data.has_reference else None
        """The reference policy's adapter, if a checkpoint has taken its place."""
        self.resumed, self.history = checkpointer.load_into(self.model)
        if plan.strategy == "fsdp":
            loaded.fill_by_block((sharder := Sharder(plan, setup.group)).shard)
            sharder.finish(self.model)
        self.counts = census.layer_counts(loaded, self.model)
        setup.group.log(census.described(self.counts))
        if unused := loaded.loader.stored.unused:
            setup.group.log(f"leaving out tensors that the model has no place for: {listed(unused, 3)}")
        setup.warn(*census.warnings(loaded, plan.lora))
        self.config = base.config.get_text_config()  # accelerate derives ZeRO-3's "auto" settings from it
        trial = Trial(self.model, setup.precision, setup.data.train.tokens, setup.data.longest_scored, setup.processor)
        selection = FastPathSelection(trial, setup.group)
        selection.choose(plan.device == "cuda", bool(plan.training.compile), plan.strategy == "zero3")
        self.may_skip_weights = _may_skip_weights(setup, self.model, trial)
        sizes, self._splitter = setup.budget.choose(selection.paths)
        setup.group.log(str(sizes))
        self._pass, self._sizes, self._patches = selection.forward, sizes, selection.patches
        self._checkpointing = blocks.ActivationCheckpointing(self.model, sizes.checkpointed_layers, selection.patches)
        selection.keep_dequantised(sizes.dequantised_layers)
        self.choices = Choices(
            micro_batch_size=self._splitter.max_examples,
            micro_batch_tokens=sizes.tokens,
            longest_example_tokens=setup.budget.longest,
            uncheckpointed_layers=sizes.uncheckpointed_layers,
            estimated_memory_bytes=sizes.estimated_bytes,
            fewest_pods=setup.budget.fewest_pods,
            optimisations=selection.used,
            optimisations_dropped=[DroppedOptimisation(name=n, reason=why) for n, why in selection.dropped.items()],
        )

    def micro_batches(self, examples: Sequence[Example]) -> list[MicroBatch]:
        """Return this rank's micro-batches of the examples, which are the same on all ranks."""
        lengths = [[len(each.tokens) for each in example.sequences] for example in examples]
        return [
            dataclasses.replace(self.collate([examples[index] for index in indexes]), indexes=indexes)
            for indexes in self._splitter.split(lengths)[self._setup.group.rank]
        ]

    def collate(self, examples: Sequence[Example]) -> MicroBatch:
        return self._pass.collate(examples)

    def forward(self, *, batch: MicroBatch, likeliest: bool = False) -> torch.Tensor:
        """Return the log-probabilities of the micro-batch's supervised tokens, or the likeliest tokens for them."""
        tokens, sequences = self._splitter.size_of(batch.lengths), self._setup.plan.objective.sequences
        self._checkpointing.layers = self._sizes.layers_to_checkpoint(tokens, sequences * max(batch.lengths))
        return self._pass.likeliest(batch) if likeliest else self._pass.log_probs(batch)

    def undo_fast_paths(self) -> None:
        """Free what they hold, such as the layers that are kept dequantised."""
        self._patches.close()

    def distribute(self) -> ParallelModel:
        """Give the model an optimizer, and wrap both for the plan's strategy. ZeRO-3 shards the weights here."""
        plan, precision = self._setup.plan, self._setup.precision.mixed_precision
        optimizer = optimizers.build(self.model.train(), plan.training)
        if plan.strategy == "fsdp":
            return FsdpModel(self, optimizer, plan, precision, self._setup.group)
        if not plan.deepspeed:
            return DdpModel(self, optimizer, plan, precision)
        from qlorajob_trainer.distributed.zero import ZeroModel  # importing DeepSpeed takes seconds and 100 MiB

        fused = [*linear4bit.fused_layers(self), *(outer for outer, _ in experts.layers(self))]
        return ZeroModel(self, optimizer, plan, precision, blocks.of(self.model), fused)


def _without_own_dropout(adapted: Any) -> None:
    """Turn the base model's dropout off. A margin is a small difference of two sums, which its noise would drown."""
    for name, module in adapted.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora_dropout" not in name:
            module.p = 0.0
        for setting in ("dropout", "attention_dropout"):  # attention keeps its own as a number
            if isinstance(vars(module).get(setting), float):
                setattr(module, setting, 0.0)


def _may_skip_weights(setup: Setup, adapted: Any, trial: Trial) -> bool:
    """An adapted tower may get no image in a pass, and an expert that is a module of its own no token."""
    if trial.expected.skips_weights and setup.data.has_images and setup.plan.strategy == "fsdp":
        problem = "fsdp cannot train layers that only images reach, as the ranks' passes would differ"
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.lora.targetModules: {problem}; leave them out, or use ddp")
    has_lone_experts = any(re.search(r"experts\.(expert_)?\d+\.", name) for name in adapter.trainable(adapted))
    return trial.expected.skips_weights or has_lone_experts
