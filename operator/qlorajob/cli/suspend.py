"""`qlorajob suspend` and `qlorajob resume` set a job's `spec.suspend`."""

from qlorajob.cli.cluster import Cluster


def main(cluster: Cluster, name: str, suspend: bool) -> int:
    with cluster.client() as client:
        job = client.get(name)
        job.suspend() if suspend else job.resume()
    print(f"{name} will {'save a checkpoint and stop' if suspend else 'resume'}")
    return 0
