"""Records each attempt's steps and time in the output while it runs, so that a killed one still counts in the cost."""

import contextlib
import hashlib
import itertools
import json
import re
import threading
from collections.abc import Callable, Iterator

from qlorajob.api.report import AttemptOutcome, RecordedAttempt
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.documents import AttemptFile
from qlorajob_trainer.storage.output import OutputWriter

_FOLDER = "attempts"
# They are written in turns. Where a volume cannot rename, a kill may leave the one that was being written empty.
_COPIES = ("a", "b")
# The record falls at most this far behind. Writing to a bucket on every beat would make a hung rank look busy.
_LAG_SECONDS, _LAG_SHARE = 30, 0.05


class AttemptLedger:
    """The attempts at an output's training. Each has files of its own, so a displaced writer harms no other's."""

    def __init__(self, output: OutputWriter, measure: Callable[[AttemptOutcome], RecordedAttempt]) -> None:
        self._store, self._measure = output.store, measure
        self._training = hashlib.sha256(json.dumps(output.identity.fingerprint, sort_keys=True).encode()).hexdigest()
        names = (re.fullmatch(r"(\d+)[ab]", name) for name in self._store.children(_FOLDER))
        indexes = sorted({int(name[1]) for name in names if name})
        self._earlier = [found for index in indexes if (found := self._read(index))]
        self._keys = itertools.cycle(_keys(max(indexes, default=0) + 1))
        self._outcome: AttemptOutcome = "killed"  # which it stays unless the attempt lives to say otherwise
        self._lock, self._saved_seconds = threading.Lock(), 0.0
        self.save()
        output.claim.on_beat = self._save_if_behind

    def save(self) -> None:
        # If the output cannot be written, the next commit will meet the same error, and report it.
        with self._lock, contextlib.suppress(OSError, Diagnosed):
            attempt = self._measure(self._outcome)
            self._store.write(next(self._keys), documents.encode(AttemptFile(training=self._training, attempt=attempt)))
            self._saved_seconds = attempt.seconds

    def end(self, outcome: AttemptOutcome) -> None:
        self._outcome = outcome
        self.save()

    def for_report(self) -> list[RecordedAttempt]:
        """Return all attempts, with this one as having finished now."""
        return [*_caught_up([*self._earlier, self._measure("finished")])]

    def _save_if_behind(self) -> None:
        seconds = self._measure(self._outcome).seconds
        if seconds - self._saved_seconds >= min(_LAG_SECONDS, _LAG_SHARE * seconds):
            self.save()

    def _read(self, index: int) -> RecordedAttempt | None:
        """Another training may have used the output before, and left no result."""
        copies = (documents.read(self._store, key, AttemptFile) for key in _keys(index))
        ours = (each.attempt for each in copies if each and each.training == self._training)
        return max(ours, key=lambda each: (each.outcome != "killed", each.seconds, each.last_step or 0), default=None)


def _keys(index: int) -> list[str]:
    return [f"{_FOLDER}/{index}{copy}" for copy in _COPIES]


def _caught_up(attempts: list[RecordedAttempt]) -> Iterator[RecordedAttempt]:
    """A killed attempt got at least as far as the checkpoint that the next one began with."""
    for index, attempt in enumerate(attempts):
        resumed = next((each.from_step for each in attempts[index + 1 :] if each.from_step is not None), 0)
        is_behind = attempt.outcome == "killed" and attempt.last_step is not None and attempt.last_step < resumed
        yield attempt.model_copy(update={"last_step": resumed}) if is_behind else attempt
