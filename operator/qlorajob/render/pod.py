"""Renders the pod of an attempt. It has no API token, and meets the "restricted" Pod Security Standard by default."""

from typing import Any

from qlorajob.api import names, quantity
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.api.spec import Spec
from qlorajob.api.uri import Uri
from qlorajob.render import credentials, launch, resources, scheduling

Object = dict[str, Any]

LIBRARY_FOLDER = "/qlorajob/lib"
SUPERVISOR_FOLDER = f"{LIBRARY_FOLDER}/qlorajob_supervisor"
CONFIG_FOLDER = "/qlorajob/config"
_CONTROL_FOLDER = "/qlorajob/control"
_WORK_FOLDER = "/qlorajob/work"
_WRITTEN_FIELDS = ("output.uri", "model.cache")
_FOR_EFA = {"FI_PROVIDER": "efa", "FI_EFA_FORK_SAFE": "1"}
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_WITH_IPC_LOCK = {"capabilities": {"drop": ["ALL"], "add": ["IPC_LOCK"]}}


def volume_folder(uri: Uri) -> str:
    """Return the folder where a claim or a ConfigMap is mounted."""
    return f"/mnt/{uri.scheme}/{uri.name}"


def pod_spec(job: QLoraJob, attempt_name: str, defaults: ClusterDefaults) -> Object:
    """Return the pod's spec: an init container that installs the supervisor, and the container that trains."""
    spec = job.spec
    volumes, devices = _volumes(spec, attempt_name), resources.devices(spec, defaults)
    tolerations = [toleration.to_wire() for toleration in (*spec.pod.tolerations, *defaults.tolerations)]
    tolerations += [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in devices]
    identity = defaults.security_context.to_wire() | spec.pod.security_context.to_wire()
    pull_secrets = [*defaults.image_pull_secrets, *(secret.name for secret in spec.pod.image_pull_secrets)]
    claims = spec.pod.resource_claims or []
    installer = {
        "name": "supervisor",
        "image": defaults.supervisor_image,
        "command": ["python3", "-m", "qlorajob_supervisor.install", LIBRARY_FOLDER],
        "resources": resources.of_installer(spec),
        "terminationMessagePolicy": "FallbackToLogsOnError",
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
        "resources": _without_empty(resources.of_trainer(spec, defaults, job.status.download_bytes)),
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
            "runtimeClassName": spec.pod.runtime_class_name or (defaults.runtime_class_name if devices else None),
            "schedulerName": scheduling.scheduler_name(spec, defaults),
            "resourceClaims": [claim.model_copy(update={"gpus": None}).to_wire() for claim in claims],
            "affinity": scheduling.affinity(job, defaults),
            "nodeSelector": spec.pod.node_selector,
            "tolerations": tolerations,
            "initContainers": [installer],
            "containers": [_without_empty(trainer)],
            "volumes": [volume for volume, _ in volumes] + [_renamed(volume.to_wire()) for volume in spec.pod.volumes],
        }
    )


def _renamed(entry: Object) -> Object:
    """Prefix the name of a user's volume or mount, so that it cannot clash with one of ours."""
    return entry | {"name": f"own-{entry['name']}"}


def _variables(spec: Spec, defaults: ClusterDefaults) -> list[Object]:
    """Return the container's environment variables, with the user's overriding ours."""
    nccl = resources.nccl(spec, defaults)
    ours = launch.environment(spec, nccl, quantity.amount(resources.requests(spec)["cpu"]))
    ours |= _FOR_EFA if nccl.efa and spec.distributed.gpus_per_pod else {}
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
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": resources.shared_memory(spec)}},
            {"mountPath": "/dev/shm"},
        ),
    ]
    uris = {field: uri for field, uri in spec.uris().items() if uri.is_volume}
    written = {volume_folder(uri) for field, uri in uris.items() if field in _WRITTEN_FIELDS}
    for folder, uri in {volume_folder(uri): uri for uri in uris.values()}.items():
        volume: Object = {"name": f"{uri.scheme}-{names.label_safe(uri.name, 50)}"}
        if uri.scheme == "pvc":
            volume["persistentVolumeClaim"] = {"claimName": uri.name, "readOnly": folder not in written}
        else:
            volume["configMap"] = {"name": uri.name}
        volumes.append((volume, {"mountPath": folder, "readOnly": folder not in written}))
    return [*volumes, *credentials.login_volumes(spec)]


def _without_empty(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value not in ([], {}, None)}
