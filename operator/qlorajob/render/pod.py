"""Renders the pod of an attempt. It has no API token, and meets the "restricted" Pod Security Standard by default."""

from typing import Any

from qlorajob.api import names, quantity
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.spec import Spec
from qlorajob.api.uri import Uri
from qlorajob.render import credentials, launch

Object = dict[str, Any]

LIBRARY_FOLDER = "/qlorajob/lib"
SUPERVISOR_FOLDER = f"{LIBRARY_FOLDER}/qlorajob_supervisor"
CONFIG_FOLDER = "/qlorajob/config"
_CONTROL_FOLDER = "/qlorajob/control"
_WORK_FOLDER = "/qlorajob/work"
_WRITTEN_FIELDS = ("output.uri", "model.cache")
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_WITH_IPC_LOCK = {"capabilities": {"drop": ["ALL"], "add": ["IPC_LOCK"]}}


def volume_folder(uri: Uri) -> str:
    """Return the folder where a claim or a ConfigMap is mounted."""
    return f"/mnt/{uri.scheme}/{uri.name}"


def shared_memory(spec: Spec) -> str:
    """Return the size of /dev/shm, which is 2Gi for each rank unless the spec sets it."""
    return spec.pod.shared_memory or f"{2 * spec.distributed.ranks_per_pod}Gi"


def requests(spec: Spec) -> dict[str, str]:
    """Return the pod's resource requests. A limit stands in for a missing request.

    CPU and memory are always requested, or the pod would be the first to be evicted.
    """
    ranks, given = spec.distributed.ranks_per_pod, spec.pod.resources
    # A GPU rank fills one core with launching kernels, and NCCL's threads spin on another.
    millicores, gibibytes = (2000, 4) if spec.distributed.gpus_per_pod else (500, 2)
    derived = {"cpu": f"{millicores * ranks}m", "memory": f"{gibibytes * ranks}Gi"}
    return derived | given.limits | given.requests


def pod_spec(spec: Spec, attempt_name: str, defaults: ClusterDefaults, avoided_nodes: list[str]) -> Object:
    """Return the pod's spec: an init container that installs the supervisor, and the container that trains."""
    volumes = _volumes(spec, attempt_name)
    gpus = {defaults.gpu_resource_name: str(spec.distributed.gpus_per_pod)} if spec.distributed.gpus_per_pod else {}
    tolerations = [toleration.to_wire() for toleration in (*spec.pod.tolerations, *defaults.tolerations)]
    tolerations += [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in gpus]
    identity = defaults.security_context.to_wire() | spec.pod.security_context.to_wire()
    pull_secrets = [*defaults.image_pull_secrets, *(secret.name for secret in spec.pod.image_pull_secrets)]
    installer = {
        "name": "supervisor",
        "image": defaults.supervisor_image,
        "command": ["python3", "-m", "qlorajob_supervisor.install", LIBRARY_FOLDER],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "64Mi"}},
        "securityContext": _RESTRICTED,
        "volumeMounts": [{"name": "library", "mountPath": LIBRARY_FOLDER}],
    }
    trainer = {
        "name": names.CONTAINER,
        "image": spec.pod.image or defaults.trainer_image,
        "command": [
            *("python3", SUPERVISOR_FOLDER, CONFIG_FOLDER),
            *("--abort-file", f"{_CONTROL_FOLDER}/abort"),
            *("--termination-log", "/dev/termination-log"),
        ],
        "workingDir": _WORK_FOLDER,
        "env": _variables(spec, defaults),
        "envFrom": credentials.variable_sources(spec),
        "resources": _without_empty({"requests": requests(spec) | gpus, "limits": spec.pod.resources.limits | gpus}),
        "securityContext": _RESTRICTED | (_WITH_IPC_LOCK if spec.pod.ipc_lock else {}),
        "volumeMounts": [mount | {"name": volume["name"]} for volume, mount in volumes]
        + [_renamed(mount.to_wire()) for mount in spec.pod.volume_mounts],
    }
    return _without_empty(
        {
            "restartPolicy": "Never",
            "subdomain": attempt_name,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": spec.pod.termination_grace_period_seconds,
            "securityContext": {
                "runAsNonRoot": identity.get("runAsUser") != 0,
                "seccompProfile": {"type": "RuntimeDefault"},
                "fsGroupChangePolicy": "OnRootMismatch",
                **identity,
            },
            "imagePullSecrets": [{"name": name} for name in dict.fromkeys(pull_secrets)],
            "serviceAccountName": spec.pod.service_account_name,
            "priorityClassName": spec.pod.priority_class_name,
            "runtimeClassName": defaults.runtime_class_name if gpus else None,
            "affinity": _affinity(spec, avoided_nodes),
            "nodeSelector": spec.pod.node_selector,
            "tolerations": tolerations,
            "initContainers": [installer],
            "containers": [_without_empty(trainer)],
            "volumes": [volume for volume, _ in volumes] + [_renamed(volume.to_wire()) for volume in spec.pod.volumes],
        }
    )


def _affinity(spec: Spec, avoided_nodes: list[str]) -> Object:
    """Return the user's affinity, with a requirement that keeps the pod off the avoided nodes."""
    affinity = spec.pod.affinity.to_short_wire() if spec.pod.affinity else {}
    if avoided_nodes:
        nodes = affinity.setdefault("nodeAffinity", {})
        required = nodes.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {"nodeSelectorTerms": [{}]})
        # A node need match only one term, and a field's requirement takes only one value.
        elsewhere = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in avoided_nodes]
        for term in required["nodeSelectorTerms"]:
            term["matchFields"] = [*term.get("matchFields", ()), *elsewhere]
    return affinity


def _renamed(entry: Object) -> Object:
    """Prefix the name of a user's volume or mount, so that it cannot clash with one of ours."""
    return entry | {"name": f"own-{entry['name']}"}


def _variables(spec: Spec, defaults: ClusterDefaults) -> list[Object]:
    """Return the container's environment variables, with the user's overriding ours."""
    nccl = defaults.nccl.model_copy(update=spec.distributed.nccl.model_dump(exclude_none=True))
    ours = launch.environment(spec, nccl, quantity.amount(requests(spec)["cpu"]))
    ours |= {"HF_ENDPOINT": defaults.hub_endpoint} if defaults.hub_endpoint else {}
    variables: dict[str, Object] = {name: {"name": name, "value": value} for name, value in ours.items()}
    variables |= {variable["name"]: variable for variable in credentials.variables(spec)}
    variables |= {variable.name: variable.to_wire() for variable in spec.pod.env}
    return list(variables.values())


def _volumes(spec: Spec, attempt_name: str) -> list[tuple[Object, Object]]:
    """Return each of our own volumes with its mount."""
    abort = {"path": "abort", "fieldRef": {"fieldPath": f"metadata.annotations['{names.ABORT_ANNOTATION}']"}}
    volumes: list[tuple[Object, Object]] = [
        ({"name": "library", "emptyDir": {}}, {"mountPath": LIBRARY_FOLDER, "readOnly": True}),
        ({"name": "config", "configMap": {"name": attempt_name}}, {"mountPath": CONFIG_FOLDER}),
        ({"name": "control", "downwardAPI": {"items": [abort]}}, {"mountPath": _CONTROL_FOLDER}),
        ({"name": "work", "emptyDir": {}}, {"mountPath": _WORK_FOLDER}),
        (
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": shared_memory(spec)}},
            {"mountPath": "/dev/shm"},
        ),
    ]
    uris = {field: uri for field, uri in spec.uris().items() if uri.is_volume}
    written = {volume_folder(uri) for field, uri in uris.items() if field in _WRITTEN_FIELDS}
    for folder, uri in {volume_folder(uri): uri for uri in uris.values()}.items():
        volume: Object = {"name": f"{uri.scheme}-{names.label_safe(uri.name, 50)}"}
        if uri.scheme == "pvc":
            volume["persistentVolumeClaim"] = {"claimName": uri.name}
        else:
            volume["configMap"] = {"name": uri.name}
        volumes.append((volume, {"mountPath": folder, "readOnly": folder not in written}))
    return volumes


def _without_empty(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value not in ([], {}, None)}
