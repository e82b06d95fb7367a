"""Renders the files and variables that tell a pod's supervisor what to start, in a cluster or on one machine."""

import json
from dataclasses import dataclass
from typing import Any

import jinja2

from qlorajob.api.plan import Plan
from qlorajob.api.spec import Nccl, Spec
from qlorajob.render import credentials
from qlorajob_supervisor.launch import LAUNCH_FILE, POD_INDEX, Launch

_PLAN_FILE = "plan.json"
_ACCELERATE_FILE = "accelerate.yaml"
_DEEPSPEED_FILE = "deepspeed.json"
_VARIABLE_OF = {
    "model.uri": "QLORAJOB_MODEL",
    "model.adapter": "QLORAJOB_ADAPTER",
    "model.cache": "HF_HUB_CACHE",
    "dataset.uri": "QLORAJOB_DATASET",
    "output.uri": "QLORAJOB_OUTPUT",
}
_MALLOC_SETTINGS = {
    # Small chunks in these two caches keep freed tensors from merging, which can double a rank's memory.
    "tcache_count": 0,
    "mxfast": 0,
    # Memory that goes back to the kernel after each tensor must be faulted in again, at half the speed.
    "mmap_threshold": 2**25,
    "trim_threshold": 2**28,
    "hugetlb": 1,
}
CPU_ALLOCATOR = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC_SETTINGS.items())}
# Passes differ in size, which would leave torch's cache full of blocks that fit none of the next.
GPU_ALLOCATOR = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
)


@dataclass(frozen=True)
class Site:
    """The folders and the rendezvous address of an attempt, as its pods see them."""

    supervisor_folder: str
    config_folder: str
    master_address: str
    master_port: int


def files(
    spec: Spec,
    plan: Plan | None,
    deepspeed: dict[str, Any] | None,
    located: dict[str, str],
    site: Site,
    gpu_rotation: int = 0,
) -> dict[str, str]:
    """Return the contents of the config folder, by file name.

    Users' text travels in these files as JSON. In a pod's command or variables, Kubernetes would expand `$(NAME)`.
    """
    environment = {variable: located[field] for field, variable in _VARIABLE_OF.items() if field in located}
    for field, uri in spec.uris().items():
        if field in ("model.uri", "model.adapter") and uri.revision:
            environment[f"{_VARIABLE_OF[field]}_REVISION"] = uri.revision
    contents = {}
    if spec.script and deepspeed:
        # Trainer and Accelerator read these under either launcher, and accelerate's own way would need pdsh.
        contents[_DEEPSPEED_FILE] = json.dumps(deepspeed, indent=2) + "\n"
        environment["ACCELERATE_USE_DEEPSPEED"] = "true"
        environment["ACCELERATE_DEEPSPEED_CONFIG_FILE"] = f"{site.config_folder}/{_DEEPSPEED_FILE}"
    secret_volumes = {volume.name for volume in spec.pod.volumes if volume.secret}
    secret_paths = [mount.mount_path for mount in spec.pod.volume_mounts if mount.name in secret_volumes]
    launch = Launch(
        launcher=[*_launcher(spec, site), f"{site.supervisor_folder}/rank_main.py"],
        script=located.get("script.uri"),
        arguments=spec.script.args if spec.script else [f"{site.config_folder}/{_PLAN_FILE}"],
        guard=bool(spec.script and spec.script.guard),
        environment=environment,
        gpus=spec.distributed.gpus_per_pod,
        ranks=spec.distributed.ranks_per_pod,
        stall_timeout_seconds=spec.failure_policy.stall_timeout_seconds,
        grace_period_seconds=spec.pod.termination_grace_period_seconds,
        secret_variables=[each.name for each in spec.pod.env if each.value_from and each.value_from.secret_key_ref],
        secret_paths=[*secret_paths, *credentials.login_folders(spec).values()],
        gpu_rotation=gpu_rotation,
    )
    contents[LAUNCH_FILE] = launch.to_json()
    if plan:
        contents[_PLAN_FILE] = plan.to_json()
    if spec.distributed.launcher == "accelerate":
        template = _TEMPLATES.get_template(f"{_ACCELERATE_FILE}.j2")
        contents[_ACCELERATE_FILE] = template.render(distributed=spec.distributed, site=site)
    return contents


def _launcher(spec: Spec, site: Site) -> list[str]:
    """Return Python's arguments for starting torchrun or accelerate.

    The rendezvous is static, because c10d's would ignore the pod's index. The launcher makes no restarts, because the
    operator does.
    """
    policy = spec.failure_policy
    patience = f"timeout={policy.start_timeout_seconds + policy.stall_timeout_seconds}"  # a peer may still be pulling
    if spec.distributed.launcher == "accelerate":
        return [
            *("-m", "accelerate.commands.launch"),
            *("--config_file", f"{site.config_folder}/{_ACCELERATE_FILE}"),
            *("--machine_rank", POD_INDEX),
            *("--rdzv_conf", patience),
            *("--max_restarts", "0"),
        ]
    return [
        *("-m", "torch.distributed.run"),
        *("--nnodes", str(spec.distributed.pods)),
        *("--nproc_per_node", str(spec.distributed.ranks_per_pod)),
        *("--node_rank", POD_INDEX),
        *("--master_addr", site.master_address),
        *("--master_port", str(site.master_port)),
        *("--rdzv_conf", patience),
        *("--max_restarts", "0"),
    ]


def environment(spec: Spec, nccl: Nccl, cpus_per_pod: float) -> dict[str, str]:
    """Return the variables that each pod starts with. `spec.pod.env` can override them."""
    variables = {
        # Left alone, each rank would start a thread for every core of the node.
        "OMP_NUM_THREADS": str(max(1, int(cpus_per_pod / spec.distributed.ranks_per_pod))),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # With everything on disk the trainer needs no hub, yet bitsandbytes would ask it for kernels.
        "HF_HUB_OFFLINE": "1" if not spec.script and all(uri.scheme != "hf" for uri in spec.uris().values()) else None,
        "NCCL_SOCKET_IFNAME": nccl.socket_interface,
        "NCCL_NET": "IB" if nccl.infiniband == "enabled" else None,
        "NCCL_IB_DISABLE": "1" if nccl.infiniband == "disabled" else None,
        "NCCL_DEBUG": nccl.debug,
    }
    if spec.distributed.gpus_per_pod:
        # The flight recorder tells the supervisor which ranks are waiting for a collective.
        variables |= {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1", "TORCH_FR_BUFFER_SIZE": "2000"}
        if not spec.script:  # a script may share memory between processes, which this breaks
            variables |= GPU_ALLOCATOR
    else:
        variables |= {"DS_ACCELERATOR": "cpu", **({} if spec.script else CPU_ALLOCATOR)}
    return {name: value for name, value in variables.items() if value is not None}
