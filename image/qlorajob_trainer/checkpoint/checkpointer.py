"""Writes and reads checkpoints. Each holds a PEFT adapter, the optimizer's state and the history."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.distributed.parallel_model import TrainingState
from qlorajob_trainer.models import adapter
from qlorajob_trainer.models.token_rows import TokenRows
from qlorajob_trainer.progress import History
from qlorajob_trainer.storage.documents import CheckpointManifest
from qlorajob_trainer.storage.output import CHECKPOINT_FILE, OutputWriter

_OPTIMIZER_FILE = "optimizer.pt"


class Checkpointer:
    """All ranks call it, and only the leader has the output. The pods need no shared disk."""

    def __init__(self, output: OutputWriter | None, group: ProcessGroup, keep: int, scratch: Path) -> None:
        """Find the newest checkpoint now, so that a damaged output fails before the weights are loaded."""
        self._output, self._group, self._keep = output, group, keep
        self._newest = group.share_folder(output.newest_whole_checkpoint() if output else None, scratch / "resumed")
        self._staged = scratch / "checkpoint"
        self._committer = ThreadPoolExecutor(1, "qlorajob-checkpoint")
        self._commit: Future[None] | None = None

    def token_rows(self) -> TokenRows | None:
        """Return the rows that the newest checkpoint trains, or None if there is no checkpoint."""
        return adapter.rows_in(self._newest) if self._newest else None

    def load_into(self, model: Any) -> tuple[TrainingState | None, History]:
        """Read the newest checkpoint, if there is one, and put its adapter in the model before that is sharded."""
        self._model = model
        if self._newest is None:
            return None, History()
        adapter.load(model, self._newest)
        weights = {name: weight.detach().to("cpu", copy=True) for name, weight in adapter.trainable(model).items()}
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
