"""Turns the lines of a pod's log into those of its ranks."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from qlorajob.api.spec import Distributed
from qlorajob_supervisor.protocol.records import MARK

_RANK_PREFIX = re.compile(r"\[rank(\d+)\]: ?")


class RankLine(NamedTuple):
    """A line of a pod's log, with its timestamp and the ranks that may have written it."""

    time: str
    attempt: int
    ranks: range
    text: str

    def __str__(self) -> str:
        source = f"ranks {self.ranks[0]}-{self.ranks[-1]}" if self.ranks[1:] else f"rank {self.ranks[0]}"
        return f"[{source}] {self.text}"


def ranks_of(job: dict[str, Any], attempt: int, pod_index: int) -> range:
    """Return a pod's ranks. The spec may have been edited since that attempt."""
    counts = (each.get("ranksPerPod") for each in job["status"].get("attempts", ()) if each["number"] == attempt)
    count = next(counts, None) or Distributed.model_validate(job["spec"].get("distributed", {})).ranks_per_pod
    return range(pod_index * count, (pod_index + 1) * count)


def lines(log: bytes, attempt: int, ranks: range) -> Iterator[RankLine]:
    """Split a log with timestamps. Leave out the supervisor's records and all but a progress bar's last state."""
    for dated in log.decode(errors="replace").split("\n")[:-1]:
        time, _, text = dated.partition(" ")
        text = text.rstrip("\r").rpartition("\r")[2]
        if prefix := _RANK_PREFIX.match(text):
            yield RankLine(time, attempt, range(int(prefix[1]), int(prefix[1]) + 1), text[prefix.end() :])
        elif not text.startswith(MARK):
            yield RankLine(time, attempt, ranks, text)
