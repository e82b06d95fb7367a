from argparse import Namespace

from qlorajob.api import names
from qlorajob.api.status import Status
from qlorajob.cli import cluster, text
from qlorajob.controller.kube import Kube


def main(arguments: Namespace) -> int:
    async def explain(kube: Kube, namespace: str) -> int:
        job = await kube.get(names.KIND, namespace, arguments.name)
        print(text.explanation(Status.model_validate(job.get("status", {}))))
        return 0

    return cluster.run(arguments, explain)
