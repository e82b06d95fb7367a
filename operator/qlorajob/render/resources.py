"""Works out what a pod requests of its node: processors, memory, disk and devices."""

import math
import re
from typing import Any

from qlorajob.api import quantity
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.spec import Nccl, Spec
from qlorajob.api.uri import BUCKET_SCHEMES

_EFA_DEVICE = "vpc.amazonaws.com/efa"
_PARAMETERS = re.compile(
    r"(?<![a-z0-9.])(?:(?P<experts>\d{1,2})x)?(?P<count>\d{1,3}(?:\.\d+)?)(?P<unit>[bm])(?![a-z0-9])"
)
_QUANTISED = re.compile(r"[48]-?bit|fp[48]|nf4|int[48]|awq|gptq|bnb|gpt-oss")
_SHARED_BY_EXPERTS = 0.25  # 8x7B has fewer than 56B parameters
_INSTALLER_CPU, _INSTALLER_MEMORY = "500m", "64Mi"


def shared_memory(spec: Spec) -> str:
    """Return the size of /dev/shm, which is 2Gi for each rank unless the spec sets it."""
    return spec.pod.shared_memory or f"{2 * spec.distributed.ranks_per_pod}Gi"


def requests(spec: Spec, download_bytes: int | None = None) -> dict[str, str]:
    """Return the pod's resource requests. A limit stands in for a missing request.

    CPU and memory are always requested, or the pod would be the first to be evicted.
    """
    ranks, given = spec.distributed.ranks_per_pod, spec.pod.resources
    # A GPU rank fills one core with launching kernels, and NCCL's threads spin on another.
    millicores, gibibytes = (2000, 4) if spec.distributed.gpus_per_pod else (500, 2)
    derived = {"cpu": f"{millicores * ranks}m", "memory": f"{gibibytes * ranks}Gi"}
    return derived | _disk_for_download(spec, download_bytes) | given.limits | given.requests


def nccl(spec: Spec, defaults: ClusterDefaults) -> Nccl:
    """Return the job's NCCL settings, with the cluster's for those that it leaves unset."""
    return defaults.nccl.model_copy(update=spec.distributed.nccl.model_dump(exclude_none=True))


def devices(spec: Spec, defaults: ClusterDefaults) -> dict[str, str]:
    """Return the GPUs and network adapters of a pod by their resource names, whichever way it gets them."""
    if not spec.distributed.gpus_per_pod:
        return {}
    counts = {defaults.gpu_resource_name: spec.distributed.gpus_per_pod, _EFA_DEVICE: nccl(spec, defaults).efa}
    return {name: str(count) for name, count in counts.items() if count}


def of_trainer(spec: Spec, defaults: ClusterDefaults, download_bytes: int | None) -> dict[str, Any]:
    """Return the `resources` of the container that trains."""
    claims, counted = spec.pod.resource_claims or [], devices(spec, defaults)
    if any(claim.supplies_gpus for claim in claims):
        counted.pop(defaults.gpu_resource_name, None)
    return {
        "requests": requests(spec, download_bytes) | counted,
        "limits": spec.pod.resources.limits | counted,
        "claims": [{"name": claim.name} for claim in claims],
    }


def of_installer(spec: Spec) -> dict[str, Any]:
    """Return the `resources` of the init container. A pod is Guaranteed only if this container is too."""
    asked, limits = requests(spec), spec.pod.resources.limits
    if all(
        name in limits and quantity.amount(limits[name]) == quantity.amount(asked[name]) for name in ("cpu", "memory")
    ):
        fixed = {"cpu": min(_INSTALLER_CPU, asked["cpu"], key=quantity.amount), "memory": _INSTALLER_MEMORY}
        return {"requests": fixed, "limits": fixed}
    return {
        "requests": {"cpu": "10m", "memory": "32Mi"},
        "limits": {"cpu": _INSTALLER_CPU, "memory": _INSTALLER_MEMORY},
    }


def _disk_for_download(spec: Spec, download_bytes: int | None) -> dict[str, str]:
    """Request room on the pod's own disk for the model's download, and for a merged model on its way to a bucket."""
    uris = spec.uris()
    if not spec.model or spec.model.cache or uris["model.uri"].scheme not in ("hf", *BUCKET_SCHEMES):
        return {}
    stages_merged = spec.output and spec.output.merge and uris["output.uri"].scheme in BUCKET_SCHEMES
    size = (download_bytes or _bytes_by_name(spec.model.uri)) * (2 if stages_merged else 1)
    return {"ephemeral-storage": f"{math.ceil(size / 2**30) + 1}Gi"}


def _bytes_by_name(model_uri: str) -> float:
    """Guess a model's size from a name such as Qwen3-8B. The operator asks no hub, so the trainer corrects it."""
    name = model_uri.lower().partition("@")[0].rstrip("/").rpartition("/")[2]
    if not (found := _PARAMETERS.search(name)):
        return 0
    experts = max(1, int(found["experts"] or 1) * (1 - _SHARED_BY_EXPERTS))
    parameters = experts * float(found["count"]) * (1e9 if found["unit"] == "b" else 1e6)
    return parameters * (0.5 if _QUANTISED.search(name) else 2)
