"""`qlorajob plan` estimates a job's memory and says whether it fits."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.table import Column, Table

from qlorajob.cli import terminal
from qlorajob.cli.volumes import jobs_with_volumes
from qlorajob.client import MemoryPlan, memory
from qlorajob.planning import advice
from qlorajob.sizing.memory import Estimate, Workload
from qlorajob.sizing.targets import ATTENTION

_GIB = 2**30


def main(manifest_file: str, volume_flags: Sequence[str], gpu_memory: str) -> int:
    with _quiet_hub(), jobs_with_volumes(manifest_file, volume_flags) as (jobs, volumes):
        available = memory.bytes_in(gpu_memory, "--gpu-memory")
        return jobs.in_turn(lambda index: _show(memory.plan(jobs, index, volumes, available)))


@contextlib.contextmanager
def _quiet_hub() -> Iterator[None]:
    """Set the variables that the hub's library reads when it is imported, unless the user has."""
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}
    os.environ.update(added := {name: value for name, value in quiet.items() if name not in os.environ})
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _show(plan: MemoryPlan) -> int:
    spec, shape, available, fit = plan.spec, plan.shape, plan.available_bytes, plan.fit
    for note in plan.notes:
        print(note)
    examples = fit.micro_batch_tokens // advice.longest_example(spec, shape)
    has_pairs = spec.objective is not None and spec.objective.sequences == 2
    size = f"of {examples} pair{'' if examples == 1 else 's'}" if has_pairs else examples
    print(f"Micro-batch {size}, {fit.checkpointed_layers} of {shape.layers} layers checkpointed.")
    print(
        f"Shorter {'pairs' if has_pairs else 'examples'} fill each micro-batch up to {fit.micro_batch_tokens} tokens."
    )
    if fit.dequantised_layers:
        print(f"There is memory to spare, so {fit.dequantised_layers} layers stay dequantised.")
    print(*_facts(advice.workload(spec, shape, available), spec.distributed.strategy), sep="\n")
    longest = "both sequences of every pair have" if has_pairs else "every example has"
    print(f"For each rank, if {longest} the maximum length:\n")
    terminal.console().print(_table(fit.estimate))
    print(
        f"\nIt {'fits' if fit.fits else 'does not fit'} in {available / _GIB:.4g} GiB, a tenth of which is kept free."
    )
    if not fit.fits:
        print(_described(plan.changes))
        if advice.fits_with_attention_alone(spec, shape, available):
            print(f"It fits without the experts' adapters: set spec.lora.targetModules to [{', '.join(ATTENTION)}].")
    return 0 if fit.fits else 1


def _facts(work: Workload, strategy: str) -> Iterator[str]:
    weights, plan = work.shape.weights, work.plan
    share = weights.quantised / weights.total if plan.quantization.bits < 16 else 0
    sizes = f"{_count(weights.total)} parameters, {share:.0%} of them quantised"
    yield f"The model has {sizes}, and the adapter has {_count(work.adapter_weights)}."
    if strategy == "auto":
        yield f"The strategy auto chooses {plan.strategy}."
    if plan.strategy == "fsdp":
        yield f"Each copy of the model is sharded over {plan.shards} of the {plan.world_size} ranks."


def _count(number: int) -> str:
    return f"{number / 1e9:.3g} billion" if number >= 999.5e6 else f"{number / 1e6:.3g} million"


def _table(estimate: Estimate) -> Table:
    table = Table.grid(Column(width=40), Column(justify="right", min_width=11, no_wrap=True))
    for name, size in estimate.parts.items():
        table.add_row(f"  {name}", f"{size / _GIB:.2f} GiB")
    for name, size in (("A training step", sum(estimate.parts.values())), ("Loading the model", estimate.loading)):
        table.add_row(name, f"{size / _GIB:.2f} GiB", style="bold")
    return table


def _described(changes: Mapping[str, Any] | None) -> str:
    if changes is None:
        return "No setting makes it fit: use GPUs with more memory, or a smaller model."
    steps = (f"set spec.{path} to {value}" for path, value in changes.items())
    return f"It would if you {' and '.join(steps)}."
