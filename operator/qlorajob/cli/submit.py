"""`qlorajob submit` validates a manifest and applies it to the cluster."""

from typing import Any

from qlorajob.cli import manifests, watch
from qlorajob.cli.cluster import Cluster


def main(cluster: Cluster, manifest_file: str, then_watch: bool) -> int:
    code = 0
    with cluster.client() as client:
        jobs = client.submit_all(manifests.manifest_in(manifest_file), _say_applied)
        for job in jobs if then_watch else ():
            if jobs[1:]:
                print(f"== {job.name} ==", flush=True)
            code = max(code, watch.follow(job))
    return code


def _say_applied(item: dict[str, Any]) -> None:
    print(f"{item['kind'].lower()}/{item['metadata']['name']} applied", flush=True)
