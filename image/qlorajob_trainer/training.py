"""From loading the weights to the adapter in the output."""

import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import adapter, arguments, batches, checkpoints, model, replication
from qlorajob_trainer.adapter import Weights
from qlorajob_trainer.base_model import BaseModel
from qlorajob_trainer.data.examples import Data
from qlorajob_trainer.data.order import Order
from qlorajob_trainer.export import card, merge
from qlorajob_trainer.forward import blocks
from qlorajob_trainer.forward.selection import Selection
from qlorajob_trainer.forward.trial import Trial
from qlorajob_trainer.precision import DTYPES, autocast
from qlorajob_trainer.ranks import Ranks
from qlorajob_trainer.sizing import Sizing
from qlorajob_trainer.steps import StepKeeper
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.documents import Document
from qlorajob_trainer.storage.output import REPORT_FILE, Output
from qlorajob_trainer.trackers import Trackers
from qlorajob_trainer.trainer import QLoraTrainer


@dataclass(frozen=True)
class Setup:
    """What the checks have settled."""

    plan: Plan
    ranks: Ranks
    base: BaseModel
    precision: str
    data: Data
    order: Order
    total_steps: int
    sizing: Sizing
    versions: dict[str, str]
    scratch: Path


class Training:
    def __init__(self, setup: Setup, output: Output | None) -> None:
        """Only the leader has the output."""
        plan, base, ranks = setup.plan, setup.base, setup.ranks
        self._setup, self._output = setup, output
        found = ranks.share_folder(output.newest_whole_checkpoint() if output else None, setup.scratch / "resumed")
        self._model = adapter.add(model.load(plan, base, DTYPES[setup.precision], ranks.device), plan, base)
        if plan.merge and output:
            merge.require_possible(self._model, base, model.skeleton(plan, base))
        trial = Trial(self._model, DTYPES[setup.precision], setup.data.train.tokens, setup.sizing.longest[0])
        self._selection = Selection(trial, ranks)
        self._selection.choose(plan.device == "cuda", bool(plan.training.compile), plan.shards_weights)
        self._sizes = sizes = setup.sizing.choose(self._selection.paths)
        blocks.checkpoint_first(self._model, sizes.checkpointed_layers, self._selection.patches)
        self._selection.keep_dequantised(sizes.dequantised_layers)
        self._resumed = checkpoints.read(found, self._model) if found else None
        self._splitter = batches.Splitter(ranks, sizes.micro_batch_size, self._selection.objective)
        self._passes = batches.Passes(setup.data.train, setup.order, setup.total_steps, self._splitter)
        self._choices: Document = {
            "microBatchSize": sizes.micro_batch_size,
            "uncheckpointedLayers": sizes.uncheckpointed_layers,
            "optimisationsDropped": [{"name": name, "reason": why} for name, why in self._selection.dropped.items()],
        }
        self._keeper = StepKeeper(plan.training, self._passes, ranks, self._choices)
        self._trackers = Trackers(plan, setup.scratch)

    @property
    def attempt_facts(self) -> Document:
        return self._keeper.attempt_facts

    def run(self) -> Document | None:
        """The report, or None if the ranks have saved and stopped as they were asked to."""
        setup, resumed, passes, keeper = self._setup, self._resumed, self._passes, self._keeper
        if resumed and len(resumed.history.losses) == setup.total_steps:
            keeper.begin(resumed.history)
            return self._finish(resumed.weights, resumed.history)
        settings = arguments.build(setup.plan, self._model, setup.precision, passes, setup.scratch)
        replication.prepare(self._model, setup.plan)
        # Kept, since DDP's destructor can hang.
        self._trainer = QLoraTrainer(
            self._model, settings, passes, keeper, setup.ranks, resumed, self._evaluate, self._save
        )
        self._trainer.train()
        self._trackers.finish()
        if self._output:
            self._trackers.upload(self._output)
        return None if keeper.stopped else self._finish(self._trainer.whole.weights(), keeper.history)

    def _evaluate(self) -> float | None:
        with autocast(self._setup.ranks.device, DTYPES[self._setup.precision]):
            return batches.held_out_loss(self._setup.data.held_out, self._splitter)

    def _save(self, checkpoint: checkpoints.Checkpoint) -> None:
        if output := self._output:
            staged, history = output.stage("checkpoint"), checkpoint.history
            checkpoints.write(checkpoint, self._model, staged)
            keep = self._setup.plan.training.keep_checkpoints
            output.commit_checkpoint(staged, len(history.losses), history.to_wire(), keep)
            self._trackers.upload(output)
        self._setup.ranks.wait_for_all()

    def _finish(self, weights: Weights, history: checkpoints.History) -> Document:
        adapter.require_trained(weights)
        sums = self._setup.ranks.gather(sum(weight.double().abs().sum().item() for weight in weights.values()))
        if max(sums) - min(sums) > 1e-6 * max(sums):
            raise Diagnosed(Reason.RANKS_DIVERGED, "the ranks ended with different adapters, so they trained apart")
        report = self._report(history)
        if output := self._output:
            staged = output.stage("adapter")
            adapter.save(self._model, weights, staged)
            self._setup.base.tokenizer.save_pretrained(staged)
            card.write(self._setup.plan, report, staged)
            output.commit("adapter", staged)
            output.commit_file(REPORT_FILE, documents.encode(report))  # last: it marks the training as complete
        return report

    def _report(self, history: checkpoints.History) -> Document:
        setup = self._setup
        summary: dict[str, Any] = setup.data.summary.to_wire()
        return {
            "model": setup.base.name,
            "modelRevision": setup.base.revision,
            "worldSize": setup.ranks.world_size,
            "strategy": setup.plan.strategy,
            "device": setup.plan.device,
            "precision": setup.precision,
            "bits": model.bits(setup.plan, setup.base),
            **self._choices,
            "optimisations": self._selection.used,
            "evalLossBefore": history.eval_loss_before,
            "evalLossAfter": self._evaluate(),
            "tokensPerSecond": round(history.tokens / history.seconds, 1),
            "medianTokensPerSecond": self._keeper.median_speed,
            "peakMemoryBytes": max(setup.ranks.gather(_peak_memory_bytes(setup.ranks.device))),
            "estimatedMemoryBytes": self._sizes.estimated_bytes,
            "quantizedBytesByRank": setup.ranks.gather(model.quantized_bytes(self._model)),
            **{name: summary[name] for name in ("rowsRead", "rowsTruncated", "rowsSkipped")},
            "rowsHeldOut": len(setup.data.held_out),
            "versions": setup.versions,
            "losses": history.losses,
        }


def _peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.max_memory_allocated(device))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
