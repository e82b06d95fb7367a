"""Where the time of one of the trainer's own steps goes, on the 8B model."""

import math
import os
import tempfile
import time

from torch.profiler import DeviceType, ProfilerActivity, profile

from qlorajob_supervisor.protocol import channel
from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
from qlorajob_trainer.evaluation.scoring import Scorer
from qlorajob_trainer.loop import TrainingLoop
from qlorajob_trainer.objectives.sft import Sft
from qlorajob_trainer.preflight import setup as preflight
from qlorajob_trainer.runner import ModelRunner
from tests.gpu.check import inputs
from tests.gpu.check.inputs import ON_GPU
from tests.support import in_process

SHOWN, EXAMPLES = 25, 16


def one_step(options):
    os.environ[channel.STATE_VARIABLE] = scratch = tempfile.mkdtemp(dir=options.work)
    plan = in_process.plan_of(
        model={"uri": f"file://{inputs.model_folder('8b', options.work)}"},
        dataset={"uri": f"file://{inputs.data_file(EXAMPLES, options.work)}", "evalFraction": 0.0},
        output={"uri": f"file://{scratch}/out"},
        training={"batchSize": EXAMPLES},
        distributed={"gpusPerPod": int(ON_GPU)},
    )
    setup = preflight.check(plan)
    runner, examples = (
        ModelRunner(setup, Checkpointer(None, setup.group, 1, setup.scratch)),
        [setup.data.train[index] for index in range(EXAMPLES)],
    )
    loop = TrainingLoop(setup, Scorer(runner.distribute(), setup.group, runner.micro_batches), Sft())

    def step():
        started = time.perf_counter()
        (loss,), _ = loop.train_step(examples, plan.training.learning_rate)
        assert math.isfinite(loss)
        return time.perf_counter() - started

    seconds = min(step() for _ in range(3))
    with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * ON_GPU]) as profiler:
        step()
    setup.group.close()
    tokens = sum(len(each.tokens) for each in examples)
    yield "step", {"tokens": tokens, "seconds": round(seconds, 4), **runner.choices.to_wire()}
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
