"""A user's script that ends while gloo's thread waits for the GIL, to free the tensors of its last collective.

A real script gets there by chance. This one holds the GIL on purpose, and also leaves a file for Python to close.
"""

import atexit
import ctypes
import sys
from pathlib import Path

import torch
import torch.distributed as dist


def last_collective():
    sys.setswitchinterval(60)
    if dist.get_rank() == 1:
        ctypes.PyDLL(None).sleep(1)
    dist.all_reduce(torch.ones(1), async_op=True)
    ctypes.PyDLL(None).sleep(3)


dist.init_process_group("gloo")
atexit.register(last_collective)
result = Path(f"result-{dist.get_rank()}").open("w")  # noqa: SIM115
result.write("whole")
