"""What this machine puts in place of a cluster's volumes, devices and network."""

import importlib.util
import os
import socket
from collections.abc import Container, Mapping
from pathlib import Path

from qlorajob.api.spec import Spec
from qlorajob.planning import resolve
from qlorajob.render import launch


class CannotRunHere(Exception):
    pass


def check(spec: Spec, volumes: Mapping[str, Path]) -> None:
    if spec.suspend:
        raise CannotRunHere("spec.suspend is true: remove it to run the job")
    require_volumes(spec, volumes, spec.uris())
    needed = ["torch"] if spec.script else ["torch", "transformers", "peft", "bitsandbytes"]
    needed += ["accelerate"] if spec.distributed.launcher == "accelerate" else []
    needed += ["deepspeed"] if spec.distributed.strategy != "ddp" else []
    require_packages(needed)


def require_volumes(spec: Spec, volumes: Mapping[str, Path], fields: Container[str]) -> None:
    for field, uri in spec.uris().items():
        if field in fields and uri.is_volume and uri.name not in volumes:
            raise CannotRunHere(f"spec.{field} needs the volume {uri.name}: add --volume {uri.name}=FOLDER")


def locations(spec: Spec, volumes: Mapping[str, Path], needed: Container[str]) -> dict[str, str]:
    """For a command that reads only the `needed` fields, so that the others' volumes may be missing."""
    require_volumes(spec, volumes, needed)
    return resolve.locations(spec, lambda uri: str(volumes.get(uri.name)))


def require_packages(needed: list[str]) -> None:
    if missing := [package for package in needed if importlib.util.find_spec(package) is None]:
        raise CannotRunHere(f"{', '.join(missing)} not installed: install qlorajob with its extra, trainer")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def environment(spec: Spec, pod_index: int) -> dict[str, str]:
    """What the pod would get from Secrets and ConfigMaps comes from the caller's own environment."""
    distributed = spec.distributed
    variables = launch.environment(spec, distributed.nccl, len(os.sched_getaffinity(0)) / distributed.pods)
    variables |= {"GLOO_SOCKET_IFNAME": "lo"}  # the host's name need not resolve
    variables |= os.environ
    variables |= {variable.name: variable.value or "" for variable in spec.pod.env if not variable.value_from}
    if count := distributed.gpus_per_pod:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(distributed.world_size)))).split(",")
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible[pod_index * count : (pod_index + 1) * count])
    return variables
