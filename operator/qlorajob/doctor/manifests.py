"""Builds the objects that the checks send to the cluster."""

import json
from collections.abc import Sequence
from importlib import resources

from qlorajob.api import names
from qlorajob.api.job import QLoraJob
from qlorajob.doctor.judge import selectors
from qlorajob.doctor.judge.claims import ClaimUse
from qlorajob.doctor.judge.results import Object
from qlorajob.render import credentials

LABEL = f"{names.GROUP}/doctor"
_MOUNT = "/mnt/claim"
_SMALL = {"cpu": "250m", "memory": "128Mi"}
_SCRIPT = "all_reduce.py"


def default_job(pods: int, gpus: int, claims: Sequence[str]) -> Object:
    """Return the job that is checked when there is no manifest. The first claim is its output."""
    others = {f"claim-{index}": claim for index, claim in enumerate(claims[1:])}
    spec = {
        "model": {"uri": "file:///model"},
        "dataset": {"uri": "file:///data"},
        "output": {"uri": f"pvc://{claims[0]}" if claims else "file:///output"},
        "training": {"batchSize": pods * max(1, gpus)},
        "distributed": {"pods": pods, "gpusPerPod": gpus},
        "pod": {
            "volumes": [{"name": key, "persistentVolumeClaim": {"claimName": claim}} for key, claim in others.items()],
            "volumeMounts": [{"name": key, "mountPath": f"/{key}"} for key in others],
        },
    }
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "qlorajob-doctor"}, "spec": spec}


def as_new(manifest: Object, namespace: str) -> Object:
    """Return a job without what a cluster has added, since it may have come from `kubectl get`."""
    given = manifest["metadata"] if isinstance(manifest.get("metadata"), dict) else {}
    metadata = {key: given[key] for key in ("name", "labels", "annotations") if key in given}
    rest = {key: value for key, value in manifest.items() if key != "status"}
    return rest | {"metadata": metadata | {"namespace": namespace}}


def pod_of(batch_job: Object) -> Object:
    """Return a pod as the Job controller would create it."""
    metadata, template = batch_job["metadata"], batch_job["spec"]["template"]
    own = {"generateName": f"{metadata['name']}-0-", "namespace": metadata["namespace"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | own, "spec": template["spec"]}


def owner(name: str, seconds: int, pod: Object) -> Object:
    """Return a Job that has no pods, and that Kubernetes deletes after `seconds` with all that it owns."""
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": seconds,
            "ttlSecondsAfterFinished": 0,
            "template": {key: pod[key] for key in ("metadata", "spec")},  # admission policies look at it
        },
    }


def small_pod(job: QLoraJob, rendered: Object, image: str, seconds: int) -> Object:
    """Return a pod with the identity of the job's, which needs no GPU and does nothing yet."""
    kept = ("securityContext", "serviceAccountName", "imagePullSecrets", "tolerations", "automountServiceAccountToken")
    (trainer,) = (each for each in rendered["spec"]["containers"] if each["name"] == names.CONTAINER)
    container = {
        "name": names.CONTAINER,
        "image": image,
        "command": ["true"],
        "resources": {"requests": _SMALL, "limits": _SMALL},
        "securityContext": trainer["securityContext"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    own = {"restartPolicy": "Never", "activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 5}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        # A cloud gives a pod its identity, and mounts some buckets, by its labels and annotations.
        "metadata": {
            "labels": credentials.pod_labels(job.spec) | job.spec.pod.labels,
            "annotations": job.spec.pod.annotations,
        },
        "spec": {key: rendered["spec"][key] for key in kept if key in rendered["spec"]}
        | own
        | {"containers": [container]},
    }


def file_pod(name: str, base: Object, use: ClaimUse, hosts: Sequence[str]) -> Object:
    """Return the pod that tries a claim's files.

    It only prefers the job's nodes. Requiring them could start a GPU node for a few seconds' work.
    """
    writes = [*use.written, *use.mounted]
    request = {"root": _MOUNT, "read": use.read, "write": writes, "report": "/dev/termination-log"}
    argument = json.dumps(request).replace("$", "\\u0024")  # Kubernetes would expand $(NAME)
    container = base["spec"]["containers"][0] | {
        "command": ["python3", "-c", _script("try_files.py"), argument],
        "volumeMounts": [{"name": "claim", "mountPath": _MOUNT, "readOnly": not writes}],
    }
    volume = {"name": "claim", "persistentVolumeClaim": {"claimName": use.name, "readOnly": not writes}}
    spec = base["spec"] | {"containers": [container], "volumes": [volume]}
    if hosts:
        among = {"matchExpressions": [{"key": selectors.HOST_LABEL, "operator": "In", "values": list(hosts)}]}
        spec["affinity"] = {"nodeAffinity": {selectors.PREFERRED: [{"weight": 100, "preference": among}]}}
    return base | {"metadata": base["metadata"] | {"name": name}, "spec": spec}


def network_script(name: str) -> Object:
    data = {_SCRIPT: _script(_SCRIPT)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def network_job(name: str, job: QLoraJob, start_seconds: int, seconds: int) -> Object:
    """Return a job of two pods like the user's, without their claims, and on two nodes if possible."""
    pod = job.spec.pod.to_short_wire()
    claims = {volume.name for volume in job.spec.pod.volumes if volume.persistent_volume_claim}
    for field in ("volumes", "volumeMounts"):
        pod[field] = [entry for entry in pod.get(field, ()) if entry["name"] not in claims]
    apart = {"labelSelector": {"matchLabels": {names.JOB_LABEL: name}}, "topologyKey": selectors.HOST_LABEL}
    # The user's affinity to pods is left out, as it names the pods of another job.
    pod["affinity"] = {"podAntiAffinity": {selectors.PREFERRED: [{"weight": 100, "podAffinityTerm": apart}]}} | {
        kind: terms for kind, terms in pod.get("affinity", {}).items() if kind == "nodeAffinity"
    }
    distributed = job.spec.distributed.to_short_wire()
    shape = {key: distributed[key] for key in ("gpusPerPod", "processesPerPod", "nccl") if key in distributed}
    spec = {
        "script": {"uri": f"configmap://{name}/{_SCRIPT}"},
        "distributed": shape | {"pods": 2},
        "pod": pod | {"terminationGracePeriodSeconds": 5},
        "failurePolicy": {
            "maxRetries": 0,
            "remediate": False,
            "startTimeoutSeconds": start_seconds,
            "stallTimeoutSeconds": 90,
        },
        "activeDeadlineSeconds": seconds,
    }
    labels = {key: value for key, value in job.labels.items() if key.startswith(names.KUEUE_PREFIX)}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}


def _script(name: str) -> str:
    return (resources.files("qlorajob.doctor") / "scripts" / name).read_text(encoding="utf-8")
