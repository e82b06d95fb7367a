"""`qlorajob plan` estimates a job's memory and says whether it fits."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic.alias_generators import to_camel
from rich.table import Column, Table

from qlorajob.api import quantity
from qlorajob.api.spec import Spec
from qlorajob.cli import model_config, stand_ins, terminal
from qlorajob.cli.errors import UsageError
from qlorajob.cli.job_file import JobFile
from qlorajob.cli.volumes import jobs_with_volumes
from qlorajob.local import machine
from qlorajob.planning import advice
from qlorajob.sizing.config import UnknownShape
from qlorajob.sizing.memory import Estimate, Workload
from qlorajob.sizing.shape import ModelShape
from qlorajob.sizing.targets import ATTENTION

_GIB = 2**30


def main(manifest_file: str, volume_flags: Sequence[str], gpu_memory: str) -> int:
    with jobs_with_volumes(manifest_file, volume_flags) as (jobs, volumes):
        available = _bytes(gpu_memory)
        return jobs.in_turn(lambda index: _estimate(*_spec_and_shape(jobs, index, volumes), available))


def _spec_and_shape(jobs: JobFile, index: int, volumes: Mapping[str, Path]) -> tuple[Spec, ModelShape]:
    """Return a job's spec as the trainer would settle it, and its model's shape. Print what was assumed for them."""
    spec, about_model = stand_ins.with_existing_model(jobs, index, volumes)
    if spec.script:
        raise UsageError("a job with spec.script uses memory in its own way")
    try:
        location = machine.locations(spec, volumes, ["model.uri"])["model.uri"]
        shape = ModelShape.of(model_config.read(spec.uris()["model.uri"], location))
    except (machine.CannotRunHere, UnknownShape) as error:
        raise UsageError(str(error)) from error
    spec, about_adapter = stand_ins.with_adapters_shape(jobs, index, spec, shape, volumes)
    for note in (*about_model, *about_adapter):
        print(note)
    return spec, shape


def _estimate(spec: Spec, shape: ModelShape, available: int) -> int:
    fit = advice.fit(spec, shape, available)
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
        print(_described(advice.cheapest_change(spec, shape, available)))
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


def _bytes(gpu_memory: str) -> int:
    try:
        size = int(quantity.amount(gpu_memory.removesuffix("B")))
    except ValueError as error:
        raise UsageError(f"--gpu-memory {error}") from error
    if size < 2**20:
        raise UsageError("--gpu-memory needs a unit, as in 24Gi")
    return size


def _table(estimate: Estimate) -> Table:
    table = Table.grid(Column(width=40), Column(justify="right", min_width=11, no_wrap=True))
    for name, size in estimate.parts.items():
        table.add_row(f"  {name}", f"{size / _GIB:.2f} GiB")
    for name, size in (("A training step", sum(estimate.parts.values())), ("Loading the model", estimate.loading)):
        table.add_row(name, f"{size / _GIB:.2f} GiB", style="bold")
    return table


def _described(changes: advice.Changes | None) -> str:
    if changes is None:
        return "No setting makes it fit: use GPUs with more memory, or a smaller model."
    paths = {f"spec.{'.'.join(map(to_camel, path.split('.')))}": value for path, value in changes.items()}
    steps = (f"set {path} to {value}" for path, value in paths.items())
    return f"It would if you {' and '.join(steps)}."
