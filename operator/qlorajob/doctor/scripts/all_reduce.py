"""Runs as a job's script. Checks the sums of an all-reduce over all ranks, and prints how long it takes."""

import json
import os
import statistics
import time
from datetime import timedelta

import torch
import torch.distributed as dist

REPEATS = 7


def seconds_for(elements: int, device: torch.device) -> float:
    """Return the median time of an all-reduce of this many numbers."""
    ranks, times = dist.get_world_size(), []
    for _ in range(1 + REPEATS):
        numbers = torch.full((elements,), dist.get_rank() + 1.0, device=device)
        together = torch.zeros(1, device=device)
        dist.all_reduce(together)
        together.item()
        start = time.perf_counter()
        dist.all_reduce(numbers)
        numbers[0].item()  # NCCL returns once the work is enqueued
        times.append(time.perf_counter() - start)
        if not bool((numbers == ranks * (ranks + 1) / 2).all()):
            raise RuntimeError("an all-reduce gave wrong sums")
    return statistics.median(times[1:])  # the first one opens the connections


def main() -> None:
    # The supervisor hides the GPUs from a job that has none, and stops one that cannot use its own.
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(seconds=60))
    size = (128 if on_gpu else 16) * 2**20
    figures = {
        "backend": dist.get_backend(),
        "ranks": dist.get_world_size(),
        "bytes": size,
        "seconds": seconds_for(size // 4, device),
        "latencySeconds": seconds_for(1, device),
    }
    if dist.get_rank() == 0:
        print(f"all-reduce figures: {json.dumps(figures)}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
