"""Whole jobs beside tuned TRL on the same steps: tokens a second, peak memory, and the estimate beside the peak.

Speed and memory are recorded, not judged. A part fails if the losses differ, or if a fast path was dropped.
"""

import tempfile
from pathlib import Path

import pytest
import torch

from tests.benchmarks import throughput
from tests.gpu import expected
from tests.gpu.check import inputs
from tests.gpu.check.inputs import ON_GPU
from tests.support import jobs

STEPS, BATCH = (6, 32) if ON_GPU else (3, 16)
# Its kind and its micro-batch. The fastest of them counts.
TRL_SETTINGS = [("tuned", 16), ("tuned", 8), ("padded", 4)] if ON_GPU else [("tuned", 8)]
PRECISION = expected.precisions()[0] if ON_GPU else "fp32"
# In fp16 the two may skip different steps.
LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 0.03, "fp16": 0.15}[PRECISION]
KEPT = ("medianTokensPerSecond", "peakMemoryBytes", "estimatedMemoryBytes", "microBatchSize", "uncheckpointedLayers")


def with_checkpointing(options):
    """Both checkpoint every layer and have the same micro-batch, so that their memory can be compared."""
    yield from _beside_trl(options, "8b", "always")


def large_by_default(options):
    yield from _beside_trl(options, "8b", "auto")


def small_by_default(options):
    yield from _beside_trl(options, "1b", "auto")


def on_every_gpu(options):
    """At the same number of examples for each GPU."""
    count = torch.cuda.device_count() if ON_GPU else 2
    if count == 1:
        yield "skipped", "this host has one GPU"
        return
    reports = []
    for ranks, strategy in ((1, "ddp"), (count, "ddp"), (count, "zero3"), (count, "fsdp")):
        split = {"gpusPerPod" if ON_GPU else "processesPerPod": ranks, "strategy": strategy}
        reports.append(_run(options, "8b", "qlorajob", {"batchSize": BATCH * ranks}, **split))
        speed_up = reports[-1]["medianTokensPerSecond"] / reports[0]["medianTokensPerSecond"]
        yield f"{strategy} on {ranks}", _figures(reports[-1]) | {"speedUp": round(speed_up, 2)}
        _require_fast_paths(reports[-1])
    for sharded in reports[2:]:
        assert sharded["losses"] == pytest.approx(reports[1]["losses"], rel=LOSS_TOLERANCE)


def of_experts(options):
    """A mixture of experts in 4 bits: whole, then offloaded by FSDP, and beside those in 16 bits."""
    offloaded, reports = {"strategy": "fsdp", "offload": "all"}, []
    for name, bits, distributed in (("4 bits", 4, {}), ("4 bits, offloaded", 4, offloaded), ("16 bits", 16, {})):
        reports.append(report := _run(options, "experts", "qlorajob", {}, bits, **distributed))
        ratio = round(report["estimatedMemoryBytes"] / report["peakMemoryBytes"], 2)
        yield name, _figures(report) | {"quantisedShare": report["quantisedShare"], "estimateOverPeak": ratio}
    for report in reports:
        assert expected.for_experts(PRECISION, report["bits"]) <= set(report["optimisations"]), report[
            "optimisationsDropped"
        ]
    assert reports[0]["quantisedShare"] > 0.8
    assert reports[1]["losses"] == pytest.approx(reports[0]["losses"], rel=LOSS_TOLERANCE)
    assert reports[2]["losses"] == pytest.approx(reports[0]["losses"], rel=0.1)


def _beside_trl(options, model, checkpointing):
    theirs, failures = [], []
    for setting in ["always"] if checkpointing == "always" else ["never", "always"]:
        for kind, size in TRL_SETTINGS:
            name = f"TRL {kind}, micro-batch {size}, checkpointing {setting}"
            try:
                theirs.append(_run(options, model, kind, {"gradientCheckpointing": setting, "microBatchSize": size}))
            except AssertionError as error:  # our own figures are still wanted
                failures.append(str(error))
                yield name, failures[-1][-500:]
            else:
                yield name, _figures(theirs[-1])
        if theirs:  # it checkpoints only where it must
            break
    best = max(theirs, key=lambda report: report["medianTokensPerSecond"], default=None)
    size = best["microBatchSize"] if best and checkpointing == "always" else None
    ours = _run(options, model, "qlorajob", {"gradientCheckpointing": checkpointing, "microBatchSize": size})
    yield "qlorajob", _figures(ours)
    yield "estimateOverPeak", round(ours["estimatedMemoryBytes"] / ours["peakMemoryBytes"], 2)
    if best:
        for name, key in (("speedOverTrl", "medianTokensPerSecond"), ("memoryOverTrl", "peakMemoryBytes")):
            yield name, round(ours[key] / best[key], 2)
        assert ours["losses"] == pytest.approx(best["losses"], rel=LOSS_TOLERANCE)
    _require_fast_paths(ours)
    assert best or all("out of memory" in each for each in failures), "TRL did not run, so nothing was compared"


def _run(options, model, trainer, settings, bits=4, **distributed):
    training = {"maxSteps": STEPS, "batchSize": BATCH, "maxLength": inputs.LONGEST, "precision": PRECISION} | settings
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        job = jobs.manifest(
            model={"uri": f"file://{inputs.model_folder(model, options.work)}"},
            dataset={
                "uri": f"file://{inputs.data_file(2 * STEPS * training['batchSize'], options.work)}",
                "evalFraction": 0.0,
            },
            output={"uri": f"file://{name}/out"},
            quantization={"bits": bits},
            training={key: value for key, value in training.items() if value is not None},
            distributed={"gpusPerPod": int(ON_GPU)} | distributed,
            failurePolicy={"maxRetries": 0, "remediate": False},  # a wrong estimate must show
        )
        if trainer == "qlorajob":
            return throughput.ours(job, Path(name))
        return throughput.theirs(job, Path(name), trainer, options.trl_python)


def _figures(report):
    return {key: report[key] for key in (*KEPT, "optimisations", "attention", "losses") if key in report}


def _require_fast_paths(report):
    assert expected.fast_paths(PRECISION) <= set(report["optimisations"]), report["optimisationsDropped"]
