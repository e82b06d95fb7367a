"""Writes and reads checkpoints. Each holds a PEFT adapter, the optimizer's state and the history."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.distributed.parallel_model import TrainingState
from qlorajob_trainer.models import adapter
from qlorajob_trainer.models.adapter import Weights
from qlorajob_trainer.models.token_rows import TokenRows
from qlorajob_trainer.progress import History
from qlorajob_trainer.storage.documents import CheckpointManifest
from qlorajob_trainer.storage.output import CHECKPOINT_FILE, OutputWriter

_OPTIMIZER_FILE, _BEST_FILE = "optimizer.pt", "best.safetensors"


class Checkpointer:
    """All ranks call it, and only the leader has the output. The pods need no shared disk."""

    def __init__(self, output: OutputWriter | None, group: ProcessGroup, keep: int, scratch: Path) -> None:
        """Find the newest checkpoint now, so that a damaged output fails before the weights are loaded."""
        self._output, self._group, self._keep = output, group, keep
        self._newest = group.share_folder(output.newest_whole_checkpoint() if output else None, scratch / "resumed")
        self._staged = scratch / "checkpoint"
        self._committer = ThreadPoolExecutor(1, "qlorajob-checkpoint")
        self._commit: Future[None] | None = None
        best = self._newest and self._newest / _BEST_FILE
        self.best: Weights | None = _copied(load_file(best)) if best and best.exists() else None
        """The adapter with the lowest held-out loss, if that is kept. Each checkpoint has it, and so needs no other."""

    def token_rows(self) -> TokenRows | None:
        """Return the rows that the newest checkpoint trains, or None if there is no checkpoint."""
        return adapter.rows_in(self._newest) if self._newest else None

    def weights_it_replaces(self, model: Any) -> Weights | None:
        """Return a copy of the model's adapter, if `load_into` is about to overwrite it."""
        return _copied(adapter.trainable(model)) if self._newest else None

    def keep_as_best(self, weights: Weights) -> None:
        self.best = _copied(weights)

    def load_into(self, model: Any) -> tuple[TrainingState | None, History]:
        """Read the newest checkpoint, if there is one, and put its adapter in the model before that is sharded."""
        self._model = model
        if self._newest is None:
            return None, History()
        adapter.load(model, self._newest)
        weights = _copied(adapter.trainable(model))
        saved = torch.load(self._newest / _OPTIMIZER_FILE, map_location="cpu", weights_only=True)
        manifest = CheckpointManifest.model_validate_json((self._newest / CHECKPOINT_FILE).read_bytes())
        return TrainingState(weights, **saved), History.model_validate(manifest.history)

    def save(self, state: TrainingState, history: History, when_committed: Callable[[], None]) -> None:
        """Write a checkpoint to the pod's disk, and commit it in the background once the one before is committed."""
        self._wait()
        if not (output := self._output):
            return
        staged, step, past = self._staged, len(history.losses), history.to_wire()
        staged.mkdir(parents=True)
        adapter.save(self._model, state.weights, staged)
        with (staged / _OPTIMIZER_FILE).open("wb") as file:  # given a path, torch hides a full disk in an assertion
            torch.save({name: value for name, value in vars(state).items() if name != "weights"}, file)
        if self.best:
            save_file(self.best, staged / _BEST_FILE)

        def commit() -> None:
            output.commit_checkpoint(staged, step, past, self._keep)
            when_committed()

        self._commit = self._committer.submit(commit)

    def require_no_failure(self) -> None:
        """Raise the error of a commit that has failed, without waiting for one that is under way."""
        if self._commit and self._commit.done():
            self._wait()

    def finish(self) -> None:
        """Wait on all ranks until the last checkpoint is committed."""
        self._wait()
        self._group.barrier()

    def close(self) -> None:
        """Let a commit end before a failed rank does, so that the next attempt resumes from it."""
        self._committer.shutdown()

    def _wait(self) -> None:
        if self._commit:
            self._commit.result()


def _copied(weights: Weights) -> Weights:
    return {name: weight.detach().to("cpu", copy=True).contiguous() for name, weight in weights.items()}
