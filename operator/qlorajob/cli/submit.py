"""`qlorajob submit` validates a manifest and applies it to the cluster."""

from qlorajob.api import names
from qlorajob.cli import manifests, watch
from qlorajob.cli.cluster import Cluster
from qlorajob.cli.errors import UsageError
from qlorajob.controller.kube import Kube
from qlorajob.planning.validation import validate


def main(cluster: Cluster, manifest_file: str, then_watch: bool) -> int:
    objects = manifests.objects_in(manifest_file)
    jobs = manifests.jobs_among(objects, manifest_file)
    for job in jobs:
        validate(job)
    for item in objects:
        metadata = item.get("metadata")
        if (
            item.get("kind") not in (names.KIND, "ConfigMap")
            or not isinstance(metadata, dict)
            or "name" not in metadata
        ):
            raise UsageError("submit takes named QLoraJobs and ConfigMaps; use kubectl apply for anything else")
        if cluster.namespace and metadata.get("namespace", cluster.namespace) != cluster.namespace:
            raise UsageError(f"{metadata['name']} is in the namespace {metadata['namespace']}, not {cluster.namespace}")

    async def submit(kube: Kube, namespace: str) -> int:
        for item in objects:
            item["metadata"].setdefault("namespace", namespace)
            await kube.apply(item)
            print(f"{item['kind'].lower()}/{item['metadata']['name']} applied", flush=True)
        watched = [job["metadata"] for job in jobs if then_watch]
        return max([await watch.follow(kube, each["namespace"], each["name"]) for each in watched], default=0)

    return cluster.run(submit)
