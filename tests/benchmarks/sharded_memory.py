"""What each of two ranks holds of a 1.2B model's quantised layers at its peak, from its start to its exit.

A rank's peak is its resident memory's, so it includes loading, training, saving and the export's check. The same job on
a model of two blocks shows what the libraries and the passes take, and that is subtracted. Exits 1 if a rank holds
more than 0.65 of the layers under fsdp.
"""

import os
import sys
import tempfile
from pathlib import Path

import transformers

from tests.benchmarks.throughput import ours
from tests.support import jobs, shapes
from tests.support.models import write_in_blocks

SIZES = shapes.LLAMA | dict(zip(shapes.NAMES, (1024, 3072, 96, 16, 512), strict=True))
MOST = 0.65
# Python runs this in each of the job's processes. The trainer ends with os._exit, after which nothing else would run.
NOTE_THE_PEAK = """
import os, pathlib, re

def leave(code, leave=os._exit):
    if "RANK" in os.environ:
        kibibytes = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
        pathlib.Path(os.environ["PEAKS"], f"peak-{os.environ['RANK']}").write_text(kibibytes)
    leave(code)

os._exit = leave
"""


def measure(model, strategy):
    """Return each rank's peak, and the report."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("sitecustomize.py").write_text(NOTE_THE_PEAK)
        job = jobs.tiny_training(
            "peak",
            *(f"file://{path}" for path in (model, jobs.TICKETS, folder / "out")),
            dataset={"evalFraction": 0.02},
            lora={"targetModules": ["q_proj", "v_proj"]},
            training={"epochs": None, "maxSteps": 2, "batchSize": 2, "gradientCheckpointing": "always"},
            distributed={"processesPerPod": 2, "strategy": strategy},
            pod={"env": [{"name": variable, "value": name} for variable in ("PYTHONPATH", "PEAKS")]},
        )
        report = ours(job, folder)
        return [1024 * int((folder / f"peak-{rank}").read_text()) for rank in range(2)], report


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        large, small = (
            write_in_blocks(transformers.LlamaConfig(**SIZES | changes), Path(name, str(len(changes))))
            for changes in ({}, {"num_hidden_layers": 2})
        )
        shares, losses = {}, {}
        for strategy in ("ddp", "fsdp"):
            (peaks, report), (bare, _) = measure(large, strategy), measure(small, strategy)
            layers = sum(report["quantizedBytesByRank"]) // (2 if strategy == "ddp" else 1)
            shares[strategy] = [(peak - rest) / layers for peak, rest in zip(peaks, bare, strict=True)]
            losses[strategy] = report["losses"]
            for rank, (peak, rest, share) in enumerate(zip(peaks, bare, shares[strategy], strict=True)):
                figures = f"{peak / 2**20:.0f} MiB, against {rest / 2**20:.0f} with two blocks"
                print(
                    f"{strategy}, rank {rank}: {figures}: {share:.2f} of the layers' {layers / 2**20:.0f} MiB",
                    flush=True,
                )
    print(f"{2 * layers / 1e9:.2f} billion quantised weights. Losses: {losses}")
    sys.exit(0 if max(shares["fsdp"]) <= MOST else "A target was missed.")


if __name__ == "__main__":
    main()
