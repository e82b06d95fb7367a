"""Fences an output to one writer. Each takes a higher epoch, and checks before a commit that it is the highest."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable

from qlorajob.api.plan import Owner
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.documents import ClaimHolder
from qlorajob_trainer.storage.store import Store

_FOLDER, _HELD = ".owners", ".held"
BEAT_SECONDS = 3.0
# A claim is watched for changes, not compared with a clock: two nodes' clocks need not agree.
_BEATS_TO_WAIT = 5


class Claim:
    def __init__(self, store: Store, owner: Owner, beat_seconds: float = BEAT_SECONDS) -> None:
        self._store, self._owner, self._beat_seconds = store, owner, beat_seconds
        self.on_beat: Callable[[], None] = lambda: None
        """It is called from the heartbeat's thread, and must not raise."""
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="qlorajob-claim", daemon=True)
        while True:
            if last := self._highest_epoch():
                self._wait_out(last)
            self.epoch = last + 1
            if store.create(self.key, self._document(0)):
                break
        # Where a volume cannot rename, each beat deletes the claim's file for a moment. This one keeps the epoch taken.
        store.create(self.key + _HELD, b"")
        self._heart.start()
        for epoch in self._epochs():
            if epoch < last:
                store.remove(_key(epoch))
                store.remove(_key(epoch) + _HELD)

    @property
    def key(self) -> str:
        return _key(self.epoch)

    def check(self) -> None:
        if (epoch := self._highest_epoch()) != self.epoch:
            raise self._conflict(self._holder(epoch), "has taken the output over")

    def release(self) -> None:
        """Mark the claim as released, which saves the next writer the wait."""
        self._released.set()
        self._heart.join()

    def _beat(self) -> None:
        for count in itertools.count(1):
            released = self._released.wait(self._beat_seconds)
            with contextlib.suppress(OSError, Diagnosed):  # the next commit will meet the same error, and report it
                self._store.write(self.key, self._document(None if released else count))
            if released:
                return
            self.on_beat()

    def _wait_out(self, epoch: int) -> None:
        """Return once that epoch's holder may be replaced."""
        first = self._holder(epoch)
        for _ in range(_BEATS_TO_WAIT):
            holder = self._holder(epoch)
            if holder and holder.uid == self._owner.uid and holder.attempt > self._owner.attempt:
                raise self._conflict(holder, "has taken the output over")
            if holder and (holder.uid == self._owner.uid or holder.beat is None):
                return
            if holder != first:
                raise self._conflict(holder, "is running, and writes to the same output")
            time.sleep(self._beat_seconds)

    def _conflict(self, holder: ClaimHolder | None, problem: str) -> Diagnosed:
        who = f"attempt {holder.attempt} of the job {holder.name}" if holder else "another job"
        return Diagnosed(Reason.OUTPUT_CONFLICT, f"{who} {problem}")

    def _document(self, beat: int | None) -> bytes:
        return documents.encode(ClaimHolder(**dict(self._owner), beat=beat))

    def _holder(self, epoch: int) -> ClaimHolder | None:
        return documents.read(self._store, _key(epoch), ClaimHolder)

    def _epochs(self) -> set[int]:
        names = (name.removesuffix(_HELD) for name in self._store.children(_FOLDER))
        return {int(name) for name in names if name.isdecimal()}

    def _highest_epoch(self) -> int:
        return max(self._epochs(), default=0)


def _key(epoch: int) -> str:
    return f"{_FOLDER}/{epoch}"
