"""Computes the reference policy's log-probabilities once, with the model as it starts, and keeps them in the output."""

import hashlib
import json
import time
import zlib

import numpy as np
from numpy.typing import NDArray

from qlorajob_supervisor.protocol import channel
from qlorajob_trainer.data.examples import Examples
from qlorajob_trainer.evaluation.scoring import Scorer, StopRequested
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.storage.output import OutputWriter

FILE = "reference.bin"
_FORMAT_VERSION = 1
_LOG_EVERY_SECONDS = 60


class ReferenceLogProbs:
    """The log-probabilities of the examples that the training will draw, and of the held-out ones.

    The file is a line of JSON that says what they belong to, and then two little-endian floats for each example.
    """

    def __init__(self, setup: Setup, output: OutputWriter | None) -> None:
        """Fill in those that the output has. One that is damaged, or is another training's, counts as empty."""
        data, self._setup, self._output = setup.data, setup, output
        assert data.train.references is not None
        self._values = data.train.references
        if (kept := setup.group.broadcast(self._read(output) if output else None)) is not None:
            self._values[:] = kept
        is_drawn = setup.order.times_drawn(setup.total_steps, len(data.train)) > 0
        parts = data.train.where(is_drawn), data.held_out
        self._missing = [part.where(np.isnan(self._values[part.numbers, 0])) for part in parts]

    @property
    def is_complete(self) -> bool:
        return not any(self._missing)

    def complete(self, scorer: Scorer) -> None:
        """Compute the missing ones. They are saved as often as a checkpoint is, and on a request to stop."""
        group, interval = self._setup.group, self._setup.plan.training.checkpoint_every_seconds
        done, total = 0, sum(map(len, self._missing))
        group.log(f"computing the reference policy's log-probabilities of {total:,} examples")
        scorer.tracer.begin("evaluation", None)
        began_at = saved_at = logged_at = time.monotonic()
        for part in self._missing:
            for start in range(0, len(part), scorer.at_once):
                done += self._compute(scorer, part.where(slice(start, start + scorer.at_once)))
                stops, dues = group.sum(channel.stop_requested(), time.monotonic() - saved_at >= interval)
                if stops or dues or done == total:
                    self._save()
                    saved_at = time.monotonic()
                if stops:
                    raise StopRequested
                if time.monotonic() - logged_at >= _LOG_EVERY_SECONDS:
                    group.log(f"the reference has {done:,} of {total:,} examples")
                    logged_at = time.monotonic()
        group.log(f"the reference took {time.monotonic() - began_at:.2f} s")

    def _compute(self, scorer: Scorer, some: Examples) -> int:
        examples = list(some)
        mismatched = scorer.log_probs(each.mismatched for each in examples if each.mismatched)
        own = scorer.log_probs(examples)
        self._values[some.numbers] = np.transpose([own, mismatched]) if mismatched else np.reshape(own, (-1, 2))
        return len(examples)

    def _save(self) -> None:
        if self._output:
            content = self._values.astype("<f4").tobytes()
            self._output.commit_file(FILE, self._header(self._output, content) + b"\n" + content)

    def _read(self, output: OutputWriter) -> NDArray[np.float32] | None:
        header, _, content = (output.store.read(FILE) or b"").partition(b"\n")
        if header == self._header(output, content):
            return np.frombuffer(content, "<f4").reshape(-1, 2)
        if header:
            self._setup.group.log(f"{FILE} is damaged, or is of other settings, so it is made again")
        return None

    def _header(self, output: OutputWriter, content: bytes) -> bytes:
        # In another precision the same model has other log-probabilities, and the difference would pass for a reward.
        settings = json.dumps([output.identity.to_wire(), self._setup.precision.name], sort_keys=True)
        training = hashlib.sha256(settings.encode()).hexdigest()
        return json.dumps({"version": _FORMAT_VERSION, "training": training, "crc": zlib.crc32(content)}).encode()
