"""`qlorajob explain` shows a job's failure, its fix and each attempt."""

from qlorajob.cli import text
from qlorajob.cli.cluster import Cluster


def main(cluster: Cluster, name: str) -> int:
    with cluster.client() as client:
        print(text.explanation(client.get(name).last_status))
    return 0
