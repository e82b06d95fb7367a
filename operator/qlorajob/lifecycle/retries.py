"""Decides whether a failed attempt is retried, and when."""

import itertools
from datetime import timedelta

from qlorajob.api.reasons import Reason
from qlorajob.api.status import Attempt, Status
from qlorajob.diagnosis.catalogue import Then, causes
from qlorajob.lifecycle import waiting
from qlorajob.lifecycle.recurrence import step_of

_FIRST_DELAY = timedelta(seconds=5)
_LONGEST_DELAY = timedelta(minutes=5)


def retries_after(status: Status, max_retries: int) -> int | None:
    """Return what the retry count becomes if the last attempt is retried, or None if it must not be retried."""
    *earlier, last = status.attempts
    assert last.failure
    then = causes()[last.failure.reason].then
    retries = 0 if _saved_progress(last) else status.retries or 0
    if then == Then.RESUME:
        return retries
    if then == Then.WAIT and last.running_time is None and waiting.has_run(status):
        then = Then.RETRY_ALWAYS  # its image and its volumes have worked before
    previous = earlier[-1] if earlier and not earlier[-1].remedy else None
    if previous and previous.failure and previous.failure.reason == last.failure.reason:
        if then == Then.RETRY_ONCE and not _saved_progress(last):
            return None
        if then == Then.RETRY and step_of(previous, previous.failure) == step_of(last, last.failure):
            return None
    return retries + 1 if then not in (Then.FAIL, Then.WAIT) and retries < max_retries else None


def delay(attempts: list[Attempt]) -> timedelta:
    """Return the back-off before the next attempt. It doubles with each failure in a row that saved no progress."""

    def got_nowhere(attempt: Attempt) -> bool:
        return attempt.failure is not None and not attempt.remedy and not _saved_progress(attempt)

    if attempts[-1].stopped_for in ("Edited", "Shrunk", "Grown"):
        return timedelta()  # other pods could take the room meanwhile
    fruitless = len(list(itertools.takewhile(got_nowhere, reversed(attempts))))
    return min(_FIRST_DELAY * (1 << max(0, fruitless - 1)), _LONGEST_DELAY)


def saved_steps(attempt: Attempt) -> int:
    """Return how many of the attempt's steps are in a checkpoint.

    An evicted attempt counts all its steps, because its ranks save a checkpoint after the attempt has been closed.
    """
    reason = attempt.failure.reason if attempt.failure else None
    is_evicted = attempt.queued or reason in (Reason.EVICTED, Reason.PREEMPTED)
    saves_on_its_way_out = is_evicted and attempt.from_step is not None
    saved = attempt.last_step if saves_on_its_way_out else attempt.checkpoint_step
    return max(0, (saved or 0) - (attempt.from_step or 0))


def _saved_progress(attempt: Attempt) -> bool:
    return saved_steps(attempt) > 0
