"""`qlorajob explain` shows a job's failure, its fix and each attempt."""

from qlorajob.api import names
from qlorajob.api.status import Status
from qlorajob.cli import text
from qlorajob.cli.cluster import Cluster
from qlorajob.controller.kube import Kube


def main(cluster: Cluster, name: str) -> int:
    async def explain(kube: Kube, namespace: str) -> int:
        job = await kube.get(names.KIND, namespace, name)
        print(text.explanation(Status.model_validate(job.get("status", {}))))
        return 0

    return cluster.run(explain)
