"""Each fast path against the plain one, in loss, gradients and time, on the 1B model."""

import contextlib
import statistics
import time

import torch

from qlorajob_trainer.kernels import fast_paths, linear4bit
from qlorajob_trainer.kernels.fast_paths import FastPath
from qlorajob_trainer.models import blocks
from qlorajob_trainer.models.patches import Patches
from qlorajob_trainer.models.precision import BY_NAME
from tests.gpu import expected
from tests.gpu.check import inputs
from tests.gpu.check.inputs import DEVICE, ON_GPU
from tests.support import in_process, stand_ins

BUILDS_ON = {FastPath.FUSED_LOSS: [FastPath.CHUNKED_LOSS], FastPath.FLASH_ATTENTION: [FastPath.PACKING]}
# As many as the plain path has memory for.
EXAMPLES = inputs.examples(max(2, torch.cuda.mem_get_info()[0] // (7 * 2**30)) if ON_GPU else 2)
REPEATS = 5 if ON_GPU else 1


def each_against_plain(options):
    with contextlib.ExitStack() as stack:
        if not ON_GPU:
            stand_ins.mend_interpreter()
            stack.enter_context(stand_ins.flash_attention_on_the_cpu())
        problems = []
        for precision in expected.precisions() if ON_GPU else ["fp32", "fp16"]:  # the interpreter has no bf16
            for name, figures in _compare(options, precision):
                yield f"{precision}, {name}", figures
                problems += [f"{precision}, {name}: {figures['problem']}"] if figures.get("problem") else []
    assert not problems, "\n".join(problems)


def _compare(options, precision):
    dtype = BY_NAME[precision].dtype
    adapted = in_process.load(inputs.model_folder("1b", options.work), dtype, DEVICE)
    wanted = expected.fast_paths(precision) | (set() if ON_GPU else {*expected.LIGER, FastPath.FLASH_ATTENTION})
    with in_process.selected(adapted, dtype, inputs.MEAN_LENGTH, gpu_kernels=True) as selection:
        missing = "; ".join(f"{name}: {selection.dropped.get(name)}" for name in wanted - set(selection.used))
        yield "start-up trial", {"used": selection.used, "dropped": selection.dropped, "problem": missing}
        yield "waits for the GPU", _waiting(selection.forward)
    trial = in_process.trial_of(adapted, dtype)
    trial.examples = EXAMPLES
    in_order = [path for path in FastPath if path in wanted]
    alone = {path: [*BUILDS_ON.get(path, []), path] for path in [*in_order, FastPath.UNGROUPED]}
    with trial.running():
        plain = _cost(trial.plain)
        yield (
            "plain",
            plain | {"tokens": sum(len(each.tokens) for each in EXAMPLES), "tolerance": vars(trial.tolerance)},
        )
        for name, paths in (alone | {"all": in_order, "all, dequantised": in_order}).items():
            yield name, _figures(trial, paths, name == "all, dequantised", plain)


def _figures(trial, paths, dequantised, plain):
    forward = trial.plain
    try:
        with Patches() as patches:
            for path in paths:
                forward = fast_paths.apply(path, forward, trial, patches)
            linear4bit.keep_dequantised(blocks.of(forward.model) if dequantised else [], patches)
            outcome, cost = trial.outcome(forward), _cost(forward)
    except Exception as error:  # the other paths may still tell something
        return {"problem": f"{type(error).__name__}: {error}"}
    errors = {f"{name}Error": value for name, value in vars(outcome.against(trial.expected)).items()}
    return (
        errors
        | cost
        | {"speedUp": round(plain["seconds"] / cost["seconds"], 2), "problem": trial.problem_with(outcome)}
    )


def _cost(forward):
    """Of one pass without checkpointing."""
    batch, seconds = forward.collate(EXAMPLES), []
    if ON_GPU:
        in_process.one_pass(forward, batch)
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    for _ in range(REPEATS):
        started = time.perf_counter()
        in_process.one_pass(forward, batch).item()
        seconds.append(time.perf_counter() - started)
    forward.model.zero_grad()
    return {"seconds": round(statistics.median(seconds), 4), "peakBytes": torch.cuda.max_memory_allocated()}


def _waiting(forward):
    batch, set_mode = forward.collate(EXAMPLES), torch.cuda.set_sync_debug_mode if ON_GPU else str
    set_mode("error")
    try:
        in_process.one_pass(forward, batch)
    except RuntimeError as error:
        return {"problem": str(error)}
    finally:
        set_mode("default")
        forward.model.zero_grad()
    return {"checked": ON_GPU}


def compiled(options):
    dtype = BY_NAME[expected.precisions()[0] if ON_GPU else "fp32"].dtype
    adapted, costs = in_process.load(inputs.model_folder("1b", options.work), dtype, DEVICE), []
    for name, compile_blocks in (("eager", False), ("compiled", True)):
        started = time.monotonic()
        with in_process.selected(
            adapted, dtype, inputs.MEAN_LENGTH, ON_GPU, compile_blocks=compile_blocks
        ) as selection:
            in_process.one_pass(selection.forward, selection.forward.collate(EXAMPLES))
            start_up = {"startUpSeconds": round(time.monotonic() - started), "dropped": selection.dropped}
            costs.append(_cost(selection.forward))
            yield name, costs[-1] | start_up
    assert FastPath.COMPILED in selection.used, selection.dropped
    yield "speedUp", round(costs[0]["seconds"] / costs[1]["seconds"], 2)
