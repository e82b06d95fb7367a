"""Measures the trainer beside TRL's SFTTrainer or another checkout, in turns, on the same model, steps and settings."""

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
import transformers

from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob.render.launch import CPU_ALLOCATOR, GPU_ALLOCATOR
from tests.support import jobs

ON_GPU = torch.cuda.is_available()
# Who trains, and with which checkpointing.
BESIDE_TRL = [(who, when) for when in ("never", "always") for who in ("TRL tuned", "qlorajob")]
BESIDE_TRL += [("TRL defaults", "always")]
BESIDE_A_CHECKOUT = [(who, when) for when in ("never", "always") for who in ("other checkout", "qlorajob")]


def job_for(options, data, checkpointing, folder):
    is_gsm8k = "question" in data.open(errors="replace").readline()[:20]
    settings = {"maxSteps": options.steps, "batchSize": options.batch_size, "maxLength": options.max_length}
    return jobs.manifest(
        model={"uri": options.model},
        dataset={
            "uri": f"file://{data}",
            "evalFraction": 0.0,
            "columns": {"prompt": "question", "completion": "answer"} if is_gsm8k else {},
        },
        output={"uri": f"file://{folder}/out"},
        training=settings | {"precision": "bf16" if ON_GPU else "fp32", "gradientCheckpointing": checkpointing},
        distributed={"gpusPerPod": int(ON_GPU)},
    )


def ours_with_log(job, folder):
    with contextlib.redirect_stdout(io.StringIO()) as log:
        status = jobs.run(job, folder, warm=False)
    assert status["phase"] == "Succeeded", status
    return jobs.report_in(folder / "out"), log.getvalue()


def ours(job, folder):
    return ours_with_log(job, folder)[0]


def other_checkout(job, folder, checkout):
    """Run the job with that checkout's command, supervisor and trainer, on this environment's libraries."""
    with mock.patch.dict(os.environ, PYTHONPATH=f"{checkout}/operator{os.pathsep}{checkout}/image"):
        return ours(job, folder)


def checkout_folder(name):
    folder = Path(name).absolute()
    if not all((folder / package).is_dir() for package in ("operator/qlorajob", "image/qlorajob_trainer")):
        raise argparse.ArgumentTypeError(f"{folder} is not a checkout of this project")
    return folder


def write_plan(job, folder):
    spec = validate(job).spec
    (path := folder / "plan.json").write_text(resolve.plan(spec, resolve.locations(spec, str)).model_dump_json())
    return path


def theirs(job, folder, kind, python):
    allocator = GPU_ALLOCATOR if ON_GPU else CPU_ALLOCATOR  # as ours has it
    environment = os.environ | ({} if kind == "defaults" else allocator)
    done = subprocess.run(
        [python, "-m", "tests.benchmarks.trl_peer", write_plan(job, folder), kind],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def matrix_rate():
    """The best operations a second, of a few large products."""
    square = torch.randn(2048, 2048) if not ON_GPU else torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")

    def seconds():
        started = time.perf_counter()
        (square @ square)[0, 0].item()
        return time.perf_counter() - started

    return 2 * len(square) ** 3 / min(seconds() for _ in range(8))


def run_once(options, data, who, checkpointing, micro_batch_size):
    with tempfile.TemporaryDirectory() as name:
        job = job_for(options, data, checkpointing, folder := Path(name))
        job = jobs.merged(job, {"spec": {"training": {"microBatchSize": micro_batch_size}}})
        if who == "qlorajob":
            report = ours(job, folder)
        elif who == "other checkout":
            report = other_checkout(job, folder, options.checkout)
        else:
            report = theirs(job, folder, who.removeprefix("TRL "), options.trl_python)
    assert not who.startswith("TRL") or report["checkpointed"] == (checkpointing == "always"), report
    figures = f"{report['tokensPerSecond']:.0f} tokens/s, {report['peakMemoryBytes'] / 2**20:.0f} MiB"
    print(f"{who}, checkpointing {checkpointing}, micro-batch {report['microBatchSize']}: {figures}", flush=True)
    return report


def divisors_of(batch_size):
    return [size for size in range(1, batch_size + 1) if batch_size % size == 0]


def micro_batches_to_try(options, run, fastest):
    """Tuned TRL searches for its fastest micro-batch in the first round. The others choose their own."""
    if run in fastest or run[0] != "TRL tuned":
        return [fastest.get(run)]
    if options.trl_micro_batch:
        return options.trl_micro_batch
    divisors = divisors_of(options.batch_size)
    if run[1] == "never":
        return divisors[-3:]
    # Checkpointing dequantises the weights once more in each pass, which can only favour a larger micro-batch.
    return [size for size in divisors if size >= fastest["TRL tuned", "never"]][:2]


def compare(options, data, operations_per_token, rate):
    runs = BESIDE_A_CHECKOUT if options.checkout else BESIDE_TRL
    reports, fastest = {run: [] for run in runs}, {}
    print(f"\n{data.name}")
    for run in runs * options.repeats:
        tried = {size: run_once(options, data, *run, size) for size in micro_batches_to_try(options, run, fastest)}
        fastest[run] = max(tried, key=lambda size: tried[size]["tokensPerSecond"])
        reports[run].append(tried[fastest[run]])
    print("\n| Trainer | Checkpointing | Micro-batch | Tokens/s | Peak MiB | Last loss | Share of matrix rate |")
    for run, found in reports.items():
        speed, peak = (statistics.median(each[key] for each in found) for key in ("tokensPerSecond", "peakMemoryBytes"))
        loss, share = statistics.median(each["losses"][-1] for each in found), speed * operations_per_token / rate
        row = (*run, found[0]["microBatchSize"], f"{speed:.0f}", f"{peak / 2**20:.0f}", f"{loss:.4f}", f"{share:.0%}")
        print("|", " | ".join(map(str, row)), "|", flush=True)


def scaling(options, data):
    """A core for each rank, at one global batch."""
    speeds = {1: [], 2: []}
    cores = sorted(os.sched_getaffinity(0))
    for ranks in [1, 2] * options.repeats:
        os.sched_setaffinity(0, cores[:ranks])
        with tempfile.TemporaryDirectory() as name:
            split = {"gpusPerPod": ranks} if ON_GPU else {"processesPerPod": ranks}
            changes = {"spec": {"distributed": split, "training": {"batchSize": 2 * options.batch_size}}}
            speeds[ranks].append(
                ours(jobs.merged(job_for(options, data, "never", name), changes), Path(name))["tokensPerSecond"]
            )
    os.sched_setaffinity(0, cores)
    one, two = map(statistics.median, speeds.values())
    print(f"\nOne rank: {one:.0f} tokens/s. Two ranks: {two:.0f}, or {two / one:.2f} times as many.")


def add_shared_arguments(parser, batch_size, max_length):
    parser.add_argument("--trl-python", default=sys.executable, help="an interpreter that has TRL")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    for name, default in {"--steps": 2, "--batch-size": batch_size, "--max-length": max_length, "--repeats": 1}.items():
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--trl-micro-batch", type=int, action="append", help="try only this one; can be repeated")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=lambda name: Path(name).absolute())
    parser.add_argument("--checkout", type=checkout_folder, help="compare with this folder's trainer instead of TRL")
    add_shared_arguments(parser, batch_size=8, max_length=1024)
    options = parser.parse_args()
    with torch.device("meta"):
        weights = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(options.model)
        ).num_parameters()
    rate, device = matrix_rate(), torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
    print(f"{device}: {rate / 1e9:.0f} GFLOP/s")
    for data in options.files:
        compare(options, data, 4 * weights, rate)  # a frozen weight is used once forwards and once backwards
    if not options.checkout and (not ON_GPU or torch.cuda.device_count() > 1):
        scaling(options, options.files[-1])


if __name__ == "__main__":
    main()
