"""`qlorajob submit` validates a manifest and applies it to the cluster."""

from qlorajob.api import names
from qlorajob.cli import manifests, watch
from qlorajob.cli.cluster import Cluster
from qlorajob.cli.errors import UsageError
from qlorajob.cli.job_file import JobFile
from qlorajob.controller.kube import Kube


def main(cluster: Cluster, manifest_file: str, then_watch: bool) -> int:
    objects = manifests.objects_in(manifest_file)
    jobs = JobFile(manifests.jobs_among(objects, manifest_file))
    order = jobs.in_order()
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
        next_job = (jobs.manifests[index] for index in order)
        for item in (next(next_job) if item["kind"] == names.KIND else item for item in objects):
            item["metadata"].setdefault("namespace", namespace)
            await kube.apply(item)
            print(f"{item['kind'].lower()}/{item['metadata']['name']} applied", flush=True)
        code = 0
        for index in order if then_watch else ():
            jobs.announce(index)
            metadata = jobs.manifests[index]["metadata"]
            code = max(code, await watch.follow(kube, metadata["namespace"], metadata["name"]))
        return code

    return cluster.run(submit)
