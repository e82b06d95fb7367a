"""What the figures were measured on."""

import os
import platform
import sys
from importlib import metadata

import torch

_LIBRARIES = ("torch", "triton", "transformers", "peft", "accelerate", "bitsandbytes", "deepspeed", "liger-kernel")


def describe(options):
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. To rehearse without one: make gpu-check DEVICE=cpu")
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    yield (
        "gpus",
        [{"name": each.name, "capability": f"{each.major}.{each.minor}", "bytes": each.total_memory} for each in gpus],
    )
    yield "cores", len(os.sched_getaffinity(0))
    installed = {name: each.version for name in _LIBRARIES for each in list(metadata.distributions(name=name))[:1]}
    yield "versions", {"python": platform.python_version(), "cuda": torch.version.cuda, **installed}
