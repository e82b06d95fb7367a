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

_COUNT_GPUS = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0, torch.__version__)"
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
    # A user id that the image does not know has no name or home, and torch's caches need both.
    try:
        getpass.getuser()
    except (KeyError, OSError):
        variables["USER"] = "qlorajob"
    if not os.access(variables.get("HOME", ""), os.W_OK):
        variables["HOME"] = tempfile.mkdtemp(prefix="home-")
    return variables


def require_gpus(count: int, variables: dict[str, str]) -> None:
    """Raise `Diagnosed` unless torch sees `count` GPUs. Without this check, transformers would silently use the CPU."""
    try:
        asked = subprocess.run(
            [sys.executable, "-c", _COUNT_GPUS],
            env=variables,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_COUNT_GPUS_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise channel.Diagnosed("GpuUnavailable", f"the GPU driver did not answer in {_COUNT_GPUS_SECONDS} s") from None
    if asked.returncode:
        raise channel.Diagnosed("DependencyMismatch", f"torch cannot be imported: {asked.stderr.strip()[-400:]}")
    found, version = asked.stdout.split()[-2:]
    if int(found) < count:
        message = f"the pod was given {count} GPU(s), but torch {version} sees {found}. {asked.stderr.strip()[:400]}"
        raise channel.Diagnosed("GpuUnavailable", message.strip())
