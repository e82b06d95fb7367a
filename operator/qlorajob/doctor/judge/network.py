"""Judges the two-pod job that tries the network."""

import json
import re
from collections.abc import Iterator, Sequence

from qlorajob.api.status import Status
from qlorajob.doctor.judge.results import Check, CheckResult, Refusal, sentence

NETWORK = Check("network")
_FIGURES = re.compile(rb"all-reduce figures: (\{.*\})")


def unfinished(status: Status, seconds: int) -> CheckResult:
    """Judge a job that has failed, or has run out of time."""
    if failure := status.failure:
        evidence = f" ({' '.join(failure.evidence[-1].split())})" if failure.evidence else ""
        return NETWORK.failed(f"The two-pod job failed with {failure.reason}: {failure.message}{evidence}", failure.fix)
    state = f"{status.phase}: {sentence(status.message or '')}" if status.phase else "not seen by the operator."
    message = f"The two-pod job did not finish in {seconds} s. It was {state}"
    return NETWORK.not_checked(message, "Remove what holds it up, or allow it more time with --timeout.")


def measured(log: bytes | Refusal, nodes: Sequence[str]) -> Iterator[CheckResult]:
    """Judge a job that has succeeded, by its pods' logs and nodes."""
    if isinstance(log, Refusal):
        yield NETWORK.passed("Two pods connected, and their all-reduce gave the right sums.")
        yield NETWORK.refused("read the pods and their logs, which have the nodes and the speed", log)
        return
    if not (found := _FIGURES.search(log)):
        yield NETWORK.not_checked("The two-pod job succeeded, but its log is gone.", "Run this command again.")
        return
    figures = json.loads(found[1])
    ranks, size, seconds = figures["ranks"], figures["bytes"], figures["seconds"]
    # In a ring, each rank sends and receives this multiple of the data.
    gigabits = size * 8e-9 / seconds * 2 * (ranks - 1) / ranks
    yield NETWORK.passed(
        f"{ranks} ranks on {' and '.join(sorted(set(nodes)))} all-reduce {size // 2**20} MiB over {figures['backend']} "
        f"in {seconds * 1000:.1f} ms, a bus bandwidth of {gigabits:.2f} Gbit/s. "
        f"One number takes {figures['latencySeconds'] * 1000:.2f} ms."
    )
    if len(set(nodes)) < 2:
        message = "Both pods ran on one node, so the network between nodes was not tried."
        yield NETWORK.not_checked(message, "Run this command again when a second node has room.")
