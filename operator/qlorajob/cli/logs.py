"""`qlorajob logs` prints the logs of all ranks, merged by time."""

import itertools
import sys
import warnings

from qlorajob.cli.cluster import Cluster


def main(cluster: Cluster, name: str, attempt: int | None, rank: int | None, tail: int | None, follow: bool) -> int:
    warnings.showwarning = lambda words, *_, **__: print(f"qlorajob: {words}", file=sys.stderr)
    with cluster.client() as client:
        lines = client.get(name).logs(attempt=attempt, rank=rank, tail=tail, follow=follow)
        for count, (number, its_lines) in enumerate(itertools.groupby(lines, lambda line: line.attempt)):
            if count:
                print(f"== attempt {number} ==", file=sys.stderr, flush=True)
            for line in its_lines:
                print(line, flush=follow)
    return 0
