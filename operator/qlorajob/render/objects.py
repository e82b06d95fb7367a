"""Renders one attempt as Kubernetes objects: an immutable ConfigMap, a headless Service and an Indexed Job."""

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.render import credentials, launch, pod, scheduling
from qlorajob.render.pod import Object

_MASTER_PORT = 29500
_SLEEP = "import signal; signal.signal(signal.SIGTERM, lambda *_: None); signal.pause()"
_WITHOUT_LIMIT = 2**31 - 1


def site(job: QLoraJob, attempt: int) -> launch.Site:
    """Return the folders and the rendezvous address of an attempt in a cluster."""
    name = names.attempt_name(job.name, attempt)
    master = f"{name}-0.{name}" if job.spec.distributed.pods > 1 else "127.0.0.1"
    return launch.Site(pod.SUPERVISOR_FOLDER, pod.CONFIG_FOLDER, master, _MASTER_PORT)


def attempt_objects(job: QLoraJob, attempt: int, files: dict[str, str], defaults: ClusterDefaults) -> list[Object]:
    """Return the objects in the order to create them. The Job comes last, so that the others exist whenever it does."""
    metadata = _metadata(job, attempt)
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": _selector(job, attempt)}
    labels, annotations = scheduling.membership(job.spec, metadata["name"], defaults)
    batch_job: Object = {
        "completionMode": "Indexed",
        "completions": job.spec.distributed.pods,
        "parallelism": job.spec.distributed.pods,
        # With a plain backoffLimit, one pod's failure would delete its peers, and their logs with them.
        "backoffLimitPerIndex": 0,
        "podReplacementPolicy": "Failed",
        "template": {
            "metadata": _pod_metadata(job, metadata["labels"] | labels, annotations),
            "spec": pod.pod_spec(job, metadata["name"], defaults),
        },
    }
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "data": files},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        *scheduling.pod_group(job, metadata, defaults),
        _batch_job(job, metadata, batch_job),
    ]


def placeholders(job: QLoraJob, attempt: int, count: int, defaults: ClusterDefaults) -> Object:
    """Return a Job of `count` pods that need what the attempt's pods need, and only sleep.

    While they are pending, an autoscaler adds nodes for them. Once they run, there is room, and the image is pulled.
    """
    metadata = _metadata(job, names.PLACEHOLDERS)
    spec = pod.pod_spec(job, names.attempt_name(job.name, attempt), defaults)
    spec["containers"][0]["command"] = ["python3", "-c", _SLEEP]
    template = {
        "metadata": _pod_metadata(job, metadata["labels"], {}),
        "spec": spec | {"terminationGracePeriodSeconds": 1},
    }
    # A placeholder that was evicted is replaced, however it exited.
    replaced = {"completions": _WITHOUT_LIMIT, "backoffLimit": _WITHOUT_LIMIT}
    return _batch_job(job, metadata, {"parallelism": count, **replaced, "template": template})


def _selector(job: QLoraJob, attempt: int | str) -> dict[str, str]:
    selector = {names.JOB_LABEL: job.name, names.ATTEMPT_LABEL: str(attempt)}
    return selector | ({names.UID_LABEL: job.uid} if job.uid else {})


def _metadata(job: QLoraJob, attempt: int | str) -> Object:
    labels = _selector(job, attempt) | {"app.kubernetes.io/managed-by": "qlorajob"}
    metadata: Object = {"name": names.attempt_name(job.name, attempt), "labels": labels}
    if job.namespace:
        metadata["namespace"] = job.namespace
    if job.uid:
        owner = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": job.name, "uid": job.uid}
        metadata["ownerReferences"] = [owner | {"controller": True, "blockOwnerDeletion": True}]
    return metadata


def _pod_metadata(job: QLoraJob, labels: dict[str, str], annotations: dict[str, str]) -> Object:
    """Return a pod's metadata. The user's entries override our defaults, and the ones given here override theirs."""
    annotations = annotations | {"kubectl.kubernetes.io/default-container": names.CONTAINER}
    return {
        "labels": credentials.pod_labels(job.spec) | job.spec.pod.labels | labels,
        "annotations": scheduling.NO_CONSOLIDATION | job.spec.pod.annotations | annotations,
    }


def _batch_job(job: QLoraJob, metadata: Object, spec: Object) -> Object:
    for_kueue = {key: value for key, value in job.labels.items() if key.startswith(names.KUEUE_PREFIX)}
    if names.QUEUE_LABEL in for_kueue:
        spec = spec | {"suspend": True}  # from here on, this field is Kueue's
    metadata = metadata | {"labels": for_kueue | metadata["labels"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
