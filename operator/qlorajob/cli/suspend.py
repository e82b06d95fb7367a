"""`qlorajob suspend` and `qlorajob resume` set a job's `spec.suspend`."""

from qlorajob.api import names
from qlorajob.api.status import Status
from qlorajob.cli.cluster import Cluster
from qlorajob.cli.errors import UsageError
from qlorajob.controller.kube import Kube


def main(cluster: Cluster, name: str, suspend: bool) -> int:
    async def change(kube: Kube, namespace: str) -> int:
        status = Status.model_validate((await kube.get(names.KIND, namespace, name)).get("status", {}))
        if status.finished:
            raise UsageError(f"{name} has {status.phase}, which is final: delete it and apply it again".lower())
        await kube.patch(names.KIND, namespace, name, {"spec": {"suspend": suspend}})
        print(f"{name} will {'save a checkpoint and stop' if suspend else 'resume'}")
        return 0

    return cluster.run(change)
