"""Judges the GPUs and their driver against the CUDA image, by what the nodes' labels say."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from qlorajob.doctor.judge.results import Check, CheckResult, Object, some_of

DRIVER, IMAGE = Check("driver"), Check("image")
# The trainer's image has this release of CUDA, which needs this driver and has dropped the GPUs before Turing.
CUDA, OLDEST_DRIVER, OLDEST_CAPABILITY = 13, 580, (7, 5)

_DRIVER_KEYS = (
    "nvidia.com/cuda.driver-version.major",
    "nvidia.com/cuda.driver.major",  # GPU feature discovery's older name
    "cloud.google.com/cuda.driver-version.major",  # GKE's device plugin writes it as an annotation
)
_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)
_PRESENCE_LABELS = ("nvidia.com/gpu.present", "kubernetes.azure.com/accelerator")
_OLD_MODEL = re.compile(r"\b(k80|m60|p4|p40|p100|v100s?)\b", re.IGNORECASE)
# EKS's node groups and AKS name only the machine type.
_OLD_MACHINE = re.compile(r"(p2|p3|p3dn|g3|g3s)\..*|Standard_(NC\d+r?s_v[23]|ND\d+r?s(_v2)?|NV\d+s_v3)", re.IGNORECASE)


def is_labelled(node: Object) -> bool:
    """Tell whether a node's labels say that it has a GPU."""
    labels = node["metadata"].get("labels", {})
    return any(labels.get(key, "false") != "false" for key in (*_MODEL_LABELS, *_PRESENCE_LABELS))


def against_image(nodes: Sequence[Object], image: str, own_image: bool, is_counted: bool) -> Iterator[CheckResult]:
    """Judge the nodes that a job with GPUs can run on. `is_counted` is false if a resource claim gives the GPUs."""
    if "qlorajob-trainer-cpu" in image:
        fix = "Use the image qlorajob-trainer-cuda, or set spec.distributed.gpusPerPod to 0."
        yield IMAGE.warning(
            f"By its name, {image} has no CUDA, and a job with GPUs would fail with GpuUnavailable.", fix
        )
    if not is_counted:
        message = "The GPUs come from a resource claim, so neither their number nor their driver is checked."
        yield DRIVER.not_checked(message, "Try them with --network.")
    elif not nodes:
        yield DRIVER.not_checked("No node is known that the job would run on.", "Run this command again once one is.")
    else:
        yield from _drivers(nodes, own_image)


def _drivers(nodes: Sequence[Object], own_image: bool) -> Iterator[CheckResult]:
    """Judge each node's GPU and driver. A job's own image may have another release of CUDA."""
    unfit, versions, unknown = defaultdict(list), defaultdict(list), []
    for node in nodes:
        name, version = node["metadata"]["name"], _driver(node)
        if gpu := _too_old_gpu(node):
            unfit[f"{gpu}, which CUDA {CUDA} has dropped", "Select newer GPUs with spec.pod.nodeSelector"].append(name)
        elif version is None:
            unknown.append(name)
        elif version < OLDEST_DRIVER:
            unfit[f"driver {version}, where CUDA {CUDA} needs {OLDEST_DRIVER}", "Upgrade the driver"].append(name)
        else:
            versions[version].append(name)
    for (problem, fix), names in unfit.items():
        report = DRIVER.warning if own_image or versions or unknown else DRIVER.failed
        effect = f"That matters if spec.pod.image has CUDA {CUDA}" if own_image else "The trainer's image fails there"
        yield report(f"{some_of(names)}: {problem}. {effect}.", f"{fix}, or use an image with an older CUDA.")
    for version, names in versions.items():
        yield DRIVER.passed(f"{some_of(names)}: driver {version}, which runs CUDA {CUDA}.")
    if unknown:
        fix = f"CUDA {CUDA} needs {OLDEST_DRIVER}. Install GPU feature discovery, or try the GPUs with --network."
        yield DRIVER.not_checked(f"No label gives the driver's version on {some_of(unknown)}.", fix)


def _driver(node: Object) -> int | None:
    marks = node["metadata"].get("annotations", {}) | node["metadata"].get("labels", {})
    return next((int(marks[key]) for key in _DRIVER_KEYS if marks.get(key, "").isdecimal()), None)


def _too_old_gpu(node: Object) -> str | None:
    labels = node["metadata"].get("labels", {})
    major, minor = (labels.get(f"nvidia.com/gpu.compute.{part}", "") for part in ("major", "minor"))
    if major.isdecimal() and minor.isdecimal():
        return f"a GPU of compute capability {major}.{minor}" if (int(major), int(minor)) < OLDEST_CAPABILITY else None
    if model := next((labels[key] for key in _MODEL_LABELS if _OLD_MODEL.search(labels.get(key, ""))), None):
        return f"the GPU {model}"
    machine = labels.get("node.kubernetes.io/instance-type", "")
    return f"the GPU of a {machine}" if _OLD_MACHINE.fullmatch(machine) else None
