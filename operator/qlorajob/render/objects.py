"""Renders one attempt as Kubernetes objects: an immutable ConfigMap, a headless Service and an Indexed Job."""

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.render import credentials, launch, pod
from qlorajob.render.pod import Object

_MASTER_PORT = 29500


def site(job: QLoraJob, attempt: int) -> launch.Site:
    """Return the folders and the rendezvous address of an attempt in a cluster."""
    name = names.attempt_name(job.name, attempt)
    master = f"{name}-0.{name}" if job.spec.distributed.pods > 1 else "127.0.0.1"
    return launch.Site(pod.SUPERVISOR_FOLDER, pod.CONFIG_FOLDER, master, _MASTER_PORT)


def attempt_objects(job: QLoraJob, attempt: int, files: dict[str, str], defaults: ClusterDefaults) -> list[Object]:
    """Return the objects in the order to create them. The Job comes last, so that the others exist whenever it does."""
    name = names.attempt_name(job.name, attempt)
    selector = {names.JOB_LABEL: job.name, names.ATTEMPT_LABEL: str(attempt)}
    if job.uid:
        selector[names.UID_LABEL] = job.uid
    labels = selector | {"app.kubernetes.io/managed-by": "qlorajob"}
    metadata: Object = {"name": name, "labels": labels}
    if job.namespace:
        metadata["namespace"] = job.namespace
    if job.uid:
        owner = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": job.name, "uid": job.uid}
        metadata["ownerReferences"] = [owner | {"controller": True, "blockOwnerDeletion": True}]
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    annotations = {"kubectl.kubernetes.io/default-container": names.CONTAINER}
    avoided_nodes = job.status.remedies.avoided_nodes if job.status.remedies else []
    for_kueue = {key: value for key, value in job.labels.items() if key.startswith(names.KUEUE_PREFIX)}
    batch_job: Object = {
        "completionMode": "Indexed",
        "completions": job.spec.distributed.pods,
        "parallelism": job.spec.distributed.pods,
        # With a plain backoffLimit, one pod's failure would delete its peers, and their logs with them.
        "backoffLimitPerIndex": 0,
        "podReplacementPolicy": "Failed",
        "template": {
            "metadata": {
                "labels": credentials.pod_labels(job.spec) | job.spec.pod.labels | labels,
                "annotations": job.spec.pod.annotations | annotations,
            },
            "spec": pod.pod_spec(job.spec, name, defaults, avoided_nodes),
        },
    }
    if names.QUEUE_LABEL in for_kueue:
        batch_job["suspend"] = True  # from here on, this field is Kueue's
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "data": files},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata | {"labels": for_kueue | labels},
            "spec": batch_job,
        },
    ]
