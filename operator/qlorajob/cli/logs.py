"""`qlorajob logs` prints the logs of all ranks, merged by time."""

import asyncio
import heapq
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from qlorajob.api import names
from qlorajob.api.spec import Distributed
from qlorajob.cli.cluster import Cluster
from qlorajob.cli.errors import UsageError
from qlorajob.controller.kube import ApiError, Kube
from qlorajob.diagnosis import pods
from qlorajob_supervisor.protocol.records import MARK

_RANK_PREFIX = re.compile(r"\[rank(\d+)\]: ?")


class RankLine(NamedTuple):
    """A line of a pod's log, with its timestamp and the ranks that may have written it."""

    time: str
    ranks: range
    text: str

    def __str__(self) -> str:
        source = f"ranks {self.ranks[0]}-{self.ranks[-1]}" if self.ranks[1:] else f"rank {self.ranks[0]}"
        return f"[{source}] {self.text}"


def main(cluster: Cluster, name: str, attempt: int | None, rank: int | None, tail: int | None) -> int:
    async def show(kube: Kube, namespace: str) -> int:
        job = await kube.get(names.KIND, namespace, name)
        number = attempt or job.get("status", {}).get("attempt", 1)
        selector = f"{names.UID_LABEL}={job['metadata']['uid']},{names.ATTEMPT_LABEL}={number}"
        started = [pod for pod in map(pods.from_object, await kube.labelled("Pod", namespace, selector)) if pod.started]
        if not started:
            raise UsageError(f"attempt {number} of {name} has no pod that has started and still exists")
        # The spec may have been edited since that attempt.
        ranks = (each.get("ranksPerPod") for each in job["status"].get("attempts", ()) if each["number"] == number)
        count = next(ranks, None) or Distributed.model_validate(job["spec"]["distributed"]).ranks_per_pod

        async def read(pod: pods.Pod) -> Iterator[RankLine]:
            try:
                log = await kube.dated_log(namespace, pod.name, tail)
            except ApiError as error:
                print(f"qlorajob: cannot read {pod.name}: {error.message}", file=sys.stderr)
                log = b""
            return lines(log, range(pod.index * count, (pod.index + 1) * count))

        for line in heapq.merge(*await asyncio.gather(*map(read, started)), key=lambda line: line.time):
            if rank is None or rank in line.ranks:
                print(line)
        return 0

    return cluster.run(show)


def lines(log: bytes, ranks: range) -> Iterator[RankLine]:
    """Split a pod's log into lines. Leave out the supervisor's records and all but a progress bar's last state."""
    for dated in log.decode(errors="replace").split("\n")[:-1]:
        time, _, text = dated.partition(" ")
        text = text.rstrip("\r").rpartition("\r")[2]
        if prefix := _RANK_PREFIX.match(text):
            yield RankLine(time, range(int(prefix[1]), int(prefix[1]) + 1), text[prefix.end() :])
        elif not text.startswith(MARK):
            yield RankLine(time, ranks, text)
