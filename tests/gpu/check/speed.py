"""Whole jobs beside tuned TRL on the same steps: tokens a second, peak memory, and the estimate beside the peak.

Speed and memory are recorded, not judged. A part fails if the losses differ, or if a fast path was dropped.
"""

import functools
import tempfile
from pathlib import Path

import pytest
import torch

from tests.benchmarks import dpo_throughput, throughput
from tests.gpu import expected
from tests.gpu.check import inputs
from tests.gpu.check.inputs import ON_GPU
from tests.support import jobs

STEPS, BATCH = (6, 32) if ON_GPU else (3, 16)
# Its kind and its micro-batch. The fastest of them counts.
TRL_SETTINGS = [("tuned", 16), ("tuned", 8), ("padded", 4)] if ON_GPU else [("tuned", 8)]
# Under DPO: its kind, its micro-batch of pairs and its checkpointing.
TRL_DPO_SETTINGS = [("precomputed", 1, "never"), ("precomputed", 2, "never"), ("tuned", 2, "never")]
TRL_DPO_SETTINGS = [*TRL_DPO_SETTINGS, ("precomputed", 4, "always")] if ON_GPU else TRL_DPO_SETTINGS[1:]
PRECISION = expected.precisions()[0] if ON_GPU else "fp32"
# In fp16 the two may skip different steps.
LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 0.03, "fp16": 0.15}[PRECISION]
KEPT = ("medianTokensPerSecond", "peakMemoryBytes", "estimatedMemoryBytes", "microBatchSize", "uncheckpointedLayers")
KEPT += ("pairsPerSecond", "pairsPerSecondInSteps")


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


def of_dpo_with_short_prompts(options):
    yield from _dpo_beside_trl(options, prompt_thirds=1)


def of_dpo_with_long_prompts(options):
    yield from _dpo_beside_trl(options, prompt_thirds=2)


def _dpo_beside_trl(options, prompt_thirds):
    """One epoch of the 8B model, with the reference. The trainer has TRL's fastest settings, and then its own."""
    data = inputs.pairs_file(STEPS * BATCH // 2, prompt_thirds, options.work)
    # The template and a rejected answer make a row longer. At SFT's rate, rounding would set the two runs apart.
    common = {"batchSize": BATCH // 2, "maxLength": 4 * inputs.LONGEST, "learningRate": 2e-5 if ON_GPU else 1e-3}

    def run(kind, size, checkpointing):
        with tempfile.TemporaryDirectory(dir=options.work) as name:
            settings = common | {"gradientCheckpointing": checkpointing, "microBatchSize": size}
            job = _job(options, "8b", data, name, settings)
            return dpo_throughput.measure(job, Path(name), kind, options.trl_python)

    theirs, failures = [], []
    for kind, size, setting in TRL_DPO_SETTINGS:
        name = f"TRL, reference {dpo_throughput.REFERENCES[kind]}, micro-batch {size}, checkpointing {setting}"
        yield name, _try_trl(functools.partial(run, kind, size, setting), theirs, failures)
    best = max(theirs, key=lambda report: report["pairsPerSecond"], default=None)
    like_trl = {"as TRL": (best["microBatchSize"], "always" if best["checkpointed"] else "never")} if best else {}
    for name, settings in ({"by default": (None, "auto")} | like_trl).items():
        ours = run("qlorajob", *settings)
        ratios = _ratios(ours, best, "pairsPerSecond")
        yield f"qlorajob {name}", _figures(ours) | ratios
        _judge(ours, best, failures)


def _try_trl(run, reports, failures):
    """Add a run to `reports` or to `failures`, and return what to record of it."""
    try:
        reports.append(run())
    except AssertionError as error:  # our own figures are still wanted
        failures.append(str(error))
        return failures[-1][-500:]
    return _figures(reports[-1])


def _ratios(ours, best, speed):
    keys = {"speedOverTrl": speed, "memoryOverTrl": "peakMemoryBytes"} if best else {}
    estimate = {"estimateOverPeak": round(ours["estimatedMemoryBytes"] / ours["peakMemoryBytes"], 2)}
    return estimate | {name: round(ours[key] / best[key], 2) for name, key in keys.items()}


def _judge(ours, best, failures):
    if best:
        assert ours["losses"] == pytest.approx(best["losses"], rel=LOSS_TOLERANCE)
    _require_fast_paths(ours)
    assert best or all("out of memory" in each for each in failures), "TRL did not run, so nothing was compared"


def _beside_trl(options, model, checkpointing):
    theirs, failures = [], []
    for setting in ["always"] if checkpointing == "always" else ["never", "always"]:
        for kind, size in TRL_SETTINGS:
            name = f"TRL {kind}, micro-batch {size}, checkpointing {setting}"
            settings = {"gradientCheckpointing": setting, "microBatchSize": size}
            yield name, _try_trl(functools.partial(_run, options, model, kind, settings), theirs, failures)
        if theirs:  # it checkpoints only where it must
            break
    best = max(theirs, key=lambda report: report["medianTokensPerSecond"], default=None)
    size = best["microBatchSize"] if best and checkpointing == "always" else None
    ours = _run(options, model, "qlorajob", {"gradientCheckpointing": checkpointing, "microBatchSize": size})
    yield "qlorajob", _figures(ours)
    yield from _ratios(ours, best, "medianTokensPerSecond").items()
    _judge(ours, best, failures)


def _job(options, model, data, folder, settings):
    training = {"maxSteps": STEPS, "batchSize": BATCH, "maxLength": inputs.LONGEST, "precision": PRECISION} | settings
    return jobs.manifest(
        model={"uri": f"file://{inputs.model_folder(model, options.work)}"},
        dataset={"uri": f"file://{data}", "evalFraction": 0.0},
        output={"uri": f"file://{folder}/out"},
        training={key: value for key, value in training.items() if value is not None},
        distributed={"gpusPerPod": int(ON_GPU)},
        failurePolicy={"maxRetries": 0, "remediate": False},  # a wrong estimate must show
    )


def _run(options, model, trainer, settings, bits=4, **distributed):
    data = inputs.data_file(2 * STEPS * settings.get("batchSize", BATCH), options.work)
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        changes = {"spec": {"quantization": {"bits": bits}, "distributed": distributed}}
        job = jobs.merged(_job(options, model, data, name, settings), changes)
        if trainer == "qlorajob":
            return throughput.ours(job, Path(name))
        return throughput.theirs(job, Path(name), trainer, options.trl_python)


def _figures(report):
    return {key: report[key] for key in (*KEPT, "optimisations", "attention", "losses") if key in report}


def _require_fast_paths(report):
    assert expected.fast_paths(PRECISION) <= set(report["optimisations"]), report["optimisationsDropped"]
