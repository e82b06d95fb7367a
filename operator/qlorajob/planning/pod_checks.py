"""Checks `spec.pod` for what Kubernetes would refuse, what is reserved, and what the administrator forbids."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator

from qlorajob.api import names, quantity
from qlorajob.api.base import DNS_NAME
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.spec import Distributed, Spec
from qlorajob.planning.findings import Finding

_RESOURCE_NAMES = ("cpu", "memory", "ephemeral-storage")
_RESERVED_VARIABLES = re.compile(
    r"(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|JOB_COMPLETION_INDEX|(CUDA|NVIDIA)_VISIBLE_DEVICES|QLORAJOB_.*"
)
_LABEL_VALUE = r"[a-zA-Z0-9]([-\w.]{0,61}[a-zA-Z0-9])?"
_SMALLEST_MEMORY = 2**20
_KEY = rf"(?=.{{1,317}}$)({DNS_NAME}/)?{_LABEL_VALUE}"
_DEVICE = rf"hugepages-\w+|{DNS_NAME}/{_LABEL_VALUE}"
_RESERVED_KEYS = re.compile(
    rf"({names.GROUP}|batch\.kubernetes\.io|kueue\.x-k8s\.io|.*security\.\w+\.kubernetes\.io)/.*"
    r"|job-name|controller-uid|app\.kubernetes\.io/managed-by"
)
_TOPOLOGY_ANNOTATION = re.compile(r"kueue\.x-k8s\.io/podset-[-a-z]*(topology|slice-size)[-a-z]*")
_RESERVED_FOLDERS = ("/qlorajob", "/mnt/pvc", "/mnt/configmap", "/dev", "/proc", "/sys")


def check(spec: Spec, defaults: ClusterDefaults) -> Iterator[Finding]:
    """Yield every finding about `spec.pod`."""
    yield from _resources(spec, defaults.gpu_resource_name)
    for each in (_environment, _placement, _devices, _metadata, _volumes):
        yield from each(spec)
    yield from _allowed(spec, defaults)


def _resources(spec: Spec, gpu_name: str) -> Iterator[Finding]:
    requests, limits = spec.pod.resources.requests, spec.pod.resources.limits
    sizes = {"spec.pod.sharedMemory": spec.pod.shared_memory}
    for kind, amounts in (("requests", requests), ("limits", limits)):
        sizes[f"spec.pod.resources.{kind}.memory"] = amounts.get("memory")
        for name in amounts:
            path = f"spec.pod.resources.{kind}.{name}"
            if "gpu" in name or name == gpu_name:
                yield Finding(path, "cannot be set: set spec.distributed.gpusPerPod")
            elif name not in _RESOURCE_NAMES and not re.fullmatch(_DEVICE, name, re.ASCII):
                yield Finding(path, f"cannot be set: use {', '.join(_RESOURCE_NAMES)} or a device such as rdma/ib")
            elif name not in _RESOURCE_NAMES and limits.get(name) != amounts[name]:
                yield Finding(path, "needs an equal limit")
    for name in requests:
        if name in limits and quantity.amount(requests[name]) > quantity.amount(limits[name]):
            yield Finding(f"spec.pod.resources.requests.{name}", f"is above its limit of {limits[name]}")
    for path, size in sizes.items():
        if size is not None and quantity.amount(size) < _SMALLEST_MEMORY:
            yield Finding(path, f"is {size}, which is less than 1Mi: add a unit such as Gi")


def _environment(spec: Spec) -> Iterator[Finding]:
    for index, variable in enumerate(spec.pod.env):
        path, source = f"spec.pod.env[{index}]", variable.value_from
        if _RESERVED_VARIABLES.fullmatch(variable.name):
            yield Finding(f"{path}.name", f"{variable.name} is set for each pod and rank, and cannot be overridden")
        if source and (variable.value or len(source.to_wire()) != 1):
            yield Finding(path, "needs exactly one of value, valueFrom.secretKeyRef and valueFrom.configMapKeyRef")
    for index, sources in enumerate(spec.pod.env_from):
        if (sources.secret_ref is None) == (sources.config_map_ref is None):
            yield Finding(f"spec.pod.envFrom[{index}]", "needs exactly one of secretRef and configMapRef")


def _devices(spec: Spec) -> Iterator[Finding]:
    claims, nccl = spec.pod.resource_claims or [], spec.distributed.nccl
    for index, claim in enumerate(claims):
        path = f"spec.pod.resourceClaims[{index}]"
        if (claim.resource_claim_name is None) == (claim.resource_claim_template_name is None):
            yield Finding(path, "needs exactly one of resourceClaimTemplateName and resourceClaimName")
        if claim.name in (earlier.name for earlier in claims[:index]):
            yield Finding(f"{path}.name", "is used twice")
        if claim.supplies_gpus and not spec.distributed.gpus_per_pod:
            yield Finding(path, "supplies GPUs, so spec.distributed.gpusPerPod must say how many")
        elif claim.supplies_gpus and claim.resource_claim_name and spec.distributed.pods > 1:
            yield Finding(path, "would give every pod the same GPUs: use resourceClaimTemplateName")
    if nccl.efa and nccl.infiniband == "enabled":
        yield Finding("spec.distributed.nccl.efa", "cannot be set with infiniband: enabled, which rules EFA out")


def _placement(spec: Spec) -> Iterator[Finding]:
    if (spec.distributed.min_pods or 0) > spec.distributed.pods:
        yield Finding("spec.distributed.minPods", Distributed.WITHIN_PODS.message)
    if (spec.pod.priority_class_name or "").startswith("system-"):
        yield Finding("spec.pod.priorityClassName", "is reserved for the cluster's own pods")
    for index, toleration in enumerate(spec.pod.tolerations):
        path = f"spec.pod.tolerations[{index}]"
        if toleration.operator == "Exists" and toleration.value:
            yield Finding(f"{path}.value", "cannot be set with operator Exists")
        if toleration.operator != "Exists" and not toleration.key:
            yield Finding(f"{path}.key", "is required unless the operator is Exists")
        if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
            yield Finding(f"{path}.tolerationSeconds", "needs the effect NoExecute")


def _metadata(spec: Spec) -> Iterator[Finding]:
    sections = {"nodeSelector": spec.pod.node_selector, "labels": spec.pod.labels, "annotations": spec.pod.annotations}
    for section, entries in sections.items():
        for key, value in entries.items():
            path = f"spec.pod.{section}.{key}"
            if not re.fullmatch(_KEY, key, re.ASCII):
                yield Finding(path, "is not a valid key")
            elif section != "annotations" and not re.fullmatch(f"({_LABEL_VALUE})?", value, re.ASCII):
                yield Finding(path, "is not a valid label")
            elif _TOPOLOGY_ANNOTATION.fullmatch(key):
                yield from [Finding(path, "belongs in spec.pod.annotations")] * (section != "annotations")
            elif section != "nodeSelector" and _RESERVED_KEYS.fullmatch(key):
                advice = ": put it in metadata.labels" if key.startswith(names.KUEUE_PREFIX) else ""
                yield Finding(path, f"is reserved{advice}")


def _volumes(spec: Spec) -> Iterator[Finding]:
    known = [volume.name for volume in spec.pod.volumes]
    for index, volume in enumerate(spec.pod.volumes):
        if len(volume.to_wire()) != 2:
            kinds = "persistentVolumeClaim, configMap, secret and emptyDir"
            yield Finding(f"spec.pod.volumes[{index}]", f"needs exactly one of {kinds}")
        if volume.name in known[:index]:
            yield Finding(f"spec.pod.volumes[{index}].name", "is used twice")
    folders = [posixpath.normpath(f"/{mount.mount_path.lstrip('/')}") for mount in spec.pod.volume_mounts]
    for index, (mount, folder) in enumerate(zip(spec.pod.volume_mounts, folders, strict=True)):
        path = f"spec.pod.volumeMounts[{index}]"
        if mount.name not in known:
            yield Finding(f"{path}.name", "is not one of spec.pod.volumes")
        if clash := next((r for r in _RESERVED_FOLDERS if posixpath.commonpath([r, folder]) in (r, folder)), None):
            yield Finding(f"{path}.mountPath", f"overlaps {clash}, which is reserved")
        elif folder in folders[:index]:
            yield Finding(f"{path}.mountPath", "is used twice")
        if mount.sub_path and (mount.sub_path.startswith("/") or ".." in mount.sub_path.split("/")):
            yield Finding(f"{path}.subPath", "must stay within its volume")


def _allowed(spec: Spec, defaults: ClusterDefaults) -> Iterator[Finding]:
    listed = {
        "image": (spec.pod.image, defaults.allowed_images),
        "serviceAccountName": (spec.pod.service_account_name, defaults.allowed_service_accounts),
        "runtimeClassName": (spec.pod.runtime_class_name, defaults.allowed_runtime_classes),
    }
    for field, (value, patterns) in listed.items():
        if value and not any(fnmatch.fnmatchcase(value, pattern) for pattern in patterns):
            yield Finding(
                f"spec.pod.{field}", f"is not allowed in this cluster, which allows {', '.join(patterns) or 'none'}"
            )
    if spec.pod.ipc_lock and not defaults.allow_ipc_lock:
        yield Finding("spec.pod.ipcLock", "is not allowed in this cluster: the chart's policy.allowIpcLock is off")
