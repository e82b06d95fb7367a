"""Where the time of one step of the 8B model goes."""

import time

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from qlorajob.sizing import fitting, memory
from qlorajob.sizing.shape import ModelShape
from qlorajob_trainer import adapter
from qlorajob_trainer.forward import blocks
from qlorajob_trainer.kernels.linear4bit import AdapterCasts
from qlorajob_trainer.precision import DTYPES
from tests.gpu import expected
from tests.gpu.check import inputs
from tests.gpu.check.inputs import DEVICE, ON_GPU
from tests.support import in_process

SHOWN = 25


def one_step(options):
    dtype, examples = DTYPES[expected.precisions()[0] if ON_GPU else "fp32"], inputs.examples(16)
    folder, available = inputs.model_folder("8b", options.work), torch.cuda.mem_get_info()[0] if ON_GPU else 2**32
    adapted = in_process.load(folder, dtype, DEVICE)
    with in_process.selected(adapted, dtype, inputs.MEAN_LENGTH, gpu_kernels=ON_GPU) as selection:
        plan = in_process.plan_of(training={"microBatchSize": 16}, distributed={"gpusPerPod": int(ON_GPU)})
        work = memory.Workload(ModelShape.of(adapted.config.to_dict()), plan, dtype.itemsize, selection.paths)
        fit = fitting.choose(work, [len(each.tokens) for each in examples], available)
        blocks.checkpoint_first(adapted.train(), fit.checkpointed_layers, selection.patches)
        selection.keep_dequantised(fit.dequantised_layers)
        optimizer, casts = torch.optim.AdamW(adapter.trainable(adapted).values(), fused=True), AdapterCasts(adapted)

        def step():
            started = time.perf_counter()
            casts.make()
            loss = in_process.one_pass(selection.objective, in_process.batch_of(selection.objective, examples), dtype)
            casts.discard()
            optimizer.step()
            optimizer.zero_grad()
            assert loss.isfinite()
            return time.perf_counter() - started

        seconds = min(step() for _ in range(3))
        with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * ON_GPU]) as profiler:
            step()
    layers = {"checkpointedLayers": fit.checkpointed_layers, "dequantisedLayers": fit.dequantised_layers}
    yield "step", {"tokens": sum(len(each.tokens) for each in examples), "seconds": round(seconds, 4), **layers}
    kind, time_of = (DeviceType.CUDA, "self_device_time_total") if ON_GPU else (DeviceType.CPU, "self_cpu_time_total")
    events = [each for each in profiler.key_averages() if each.device_type == kind and not each.is_user_annotation]
    busy = sum(getattr(each, time_of) for each in events) / 1e6
    assert busy, "the profiler saw no kernel"
    yield "kernels", {"count": sum(each.count for each in events), "seconds": round(busy, 4)}
    events.sort(key=lambda each: getattr(each, time_of), reverse=True)
    yield (
        "longest",
        [f"{getattr(each, time_of) / 1e6 / busy:.1%} in {each.count} of {each.key[:120]}" for each in events[:SHOWN]],
    )
    profiler.export_chrome_trace(str(trace := options.results.with_suffix(".trace.json.gz")))
    yield "trace", trace.name
