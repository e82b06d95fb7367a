"""Provides this machine's stand-ins for a cluster's volumes, devices and network."""

import importlib.util
import os
import socket
from collections.abc import Container, Mapping
from pathlib import Path

from qlorajob.api.spec import Spec
from qlorajob.planning import resolve
from qlorajob.render import launch


class CannotRunHere(Exception):
    """The job is valid, but this machine lacks something that it needs."""


def check(spec: Spec, volumes: Mapping[str, Path]) -> None:
    """Raise CannotRunHere if the job is suspended, or if a volume or a package is missing."""
    if spec.suspend:
        raise CannotRunHere("spec.suspend is true: remove it to run the job")
    require_volumes(spec, volumes, spec.uris())
    needed = ["torch"] if spec.script else ["torch", "transformers", "peft", "bitsandbytes"]
    needed += ["accelerate"] if spec.distributed.launcher == "accelerate" else []
    needed += ["deepspeed"] if spec.distributed.uses_deepspeed else []
    require_packages(needed)


def require_volumes(spec: Spec, volumes: Mapping[str, Path], fields: Container[str]) -> None:
    """Raise CannotRunHere if one of `fields` names a volume that has no folder."""
    for field, uri in spec.uris().items():
        if field in fields and uri.is_volume and uri.name not in volumes:
            raise CannotRunHere(f"spec.{field} needs {missing_volume(uri.name)}")


def missing_volume(name: str) -> str:
    """Name a volume, and the ways to give it a folder."""
    return f"the volume {name}: add --volume {name}=FOLDER, or in Python add it to `volumes`"


def locations(spec: Spec, volumes: Mapping[str, Path], needed: Container[str]) -> dict[str, str]:
    """Resolve the job's URIs on this machine. Only the volumes of the `needed` fields have to exist."""
    require_volumes(spec, volumes, needed)
    return resolve.locations(spec, lambda uri: str(volumes.get(uri.name)))


def require_packages(needed: list[str], extra: str = "trainer") -> None:
    """Raise CannotRunHere if any of the packages, which that extra of qlorajob has, is not installed."""
    if missing := [package for package in needed if importlib.util.find_spec(package) is None]:
        raise CannotRunHere(f"{', '.join(missing)} not installed: install qlorajob with its extra, {extra}")


def free_port() -> int:
    """Return a port on the loopback interface that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def environment(spec: Spec, pod_index: int) -> dict[str, str]:
    """Return one pod's environment. The caller's own variables stand in for those from Secrets and ConfigMaps."""
    distributed = spec.distributed
    variables = launch.environment(spec, distributed.nccl, len(os.sched_getaffinity(0)) / distributed.pods)
    variables |= {"GLOO_SOCKET_IFNAME": "lo"}  # the host's name need not resolve
    variables |= os.environ
    variables |= {variable.name: variable.value or "" for variable in spec.pod.env if not variable.value_from}
    if count := distributed.gpus_per_pod:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(distributed.world_size)))).split(",")
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible[pod_index * count : (pod_index + 1) * count])
    return variables
