"""Prepares the launcher's environment and checks the GPUs, for the built-in trainer and for scripts alike."""

from __future__ import annotations

import getpass
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from qlorajob_supervisor.launch import Launch
from qlorajob_supervisor.protocol import channel

# It prints torch's version and each GPU's UUID, which torch has since 2.5.
_LIST_GPUS = """
import torch
gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
print("\\n" + torch.__version__, *(getattr(gpu, "uuid", "-") for gpu in gpus))
"""
_COUNT_GPUS_SECONDS = 300


def environment(launch: Launch, config_folder: str, state: Path) -> dict[str, str]:
    """Return the environment variables for the launcher and its ranks."""
    variables = {
        "PYTHONUNBUFFERED": "1",
        # Otherwise torchrun kills a script 30 seconds into its last checkpoint.
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(launch.grace_period_seconds),
        **os.environ,
        **launch.environment,
        channel.CONFIG_VARIABLE: config_folder,
        channel.STATE_VARIABLE: str(state),
    }
    if not launch.gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    elif launch.gpu_rotation % launch.gpus:
        visible, places = _visible_gpus(launch.gpus, variables), launch.gpu_rotation % launch.gpus
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible[places:] + visible[:places])
    # A user id that the image does not know has no name or home, and torch's caches need both.
    try:
        getpass.getuser()
    except (KeyError, OSError):
        variables["USER"] = "qlorajob"
    if not os.access(variables.get("HOME", ""), os.W_OK):
        variables["HOME"] = tempfile.mkdtemp(prefix="home-")
    return variables


def require_gpus(count: int, variables: dict[str, str]) -> list[str]:
    """Return each GPU's UUID, or else its index. Raise `Diagnosed` unless torch sees `count` of them.

    Without this check, transformers would silently use the CPU.
    """
    try:
        asked = subprocess.run(
            [sys.executable, "-c", _LIST_GPUS],
            env=variables,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_COUNT_GPUS_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise channel.Diagnosed("GpuUnavailable", f"the GPU driver did not answer in {_COUNT_GPUS_SECONDS} s") from None
    said = asked.stderr.strip()
    if asked.returncode and "get_device_properties" in said:
        raise channel.Diagnosed("GpuUnavailable", f"torch cannot use the GPUs: {said[-400:]}")
    if asked.returncode:
        raise channel.Diagnosed("DependencyMismatch", f"torch cannot be imported: {said[-400:]}")
    version, *uuids = asked.stdout.splitlines()[-1].split()
    if len(uuids) < count:
        message = f"the pod was given {count} GPU(s), but torch {version} sees {len(uuids)}. {said[:400]}"
        raise channel.Diagnosed("GpuUnavailable", message.strip())
    return [index if uuid == "-" else f"GPU-{uuid}" for uuid, index in zip(uuids, _visible_gpus(count, variables))]


def _visible_gpus(count: int, variables: dict[str, str]) -> list[str]:
    named = variables.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [*map(str, range(count))]
