"""Estimates a job's memory before it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from qlorajob.api import quantity
from qlorajob.api.spec import Spec
from qlorajob.client import model_config, stand_ins
from qlorajob.client.errors import ClientError
from qlorajob.local import machine
from qlorajob.planning import advice
from qlorajob.planning.job_set import JobSet
from qlorajob.sizing.config import UnknownShape
from qlorajob.sizing.fitting import Fit
from qlorajob.sizing.shape import ModelShape


@dataclass(frozen=True)
class MemoryPlan:
    """What each rank of a job needs if every example has the maximum length."""

    fits: bool
    """Whether the job fits, with a tenth of the memory kept free."""
    peak_bytes: int
    """The higher of a training step's memory and that of loading the model."""
    available_bytes: int
    changes: dict[str, Any] | None
    """The cheapest settings that make it fit, for `Manifest.changed`. It is empty if it fits, and None if none do."""
    notes: list[str]
    """What was assumed about a starting adapter or a model that is yet to be written."""
    spec: Spec = field(repr=False)
    shape: ModelShape = field(repr=False)
    fit: Fit = field(repr=False)


def plan(jobs: JobSet, index: int, volumes: Mapping[str, Path], available: int) -> MemoryPlan:
    """Fit one of the jobs into `available` bytes, with its spec as the trainer would settle it."""
    spec, about_model = stand_ins.with_existing_model(jobs, index, volumes)
    if spec.script:
        raise ClientError("a job with spec.script uses memory in its own way")
    try:
        location = machine.locations(spec, volumes, ["model.uri"])["model.uri"]
        shape = ModelShape.of(model_config.read(spec.uris()["model.uri"], location))
    except (machine.CannotRunHere, UnknownShape) as error:
        raise ClientError(str(error)) from error
    spec, about_adapter = stand_ins.with_adapters_shape(jobs, index, spec, shape, volumes)
    fit = advice.fit(spec, shape, available)
    changes = {} if fit.fits else advice.cheapest_change(spec, shape, available)
    spelled = changes and {".".join(map(to_camel, path.split("."))): value for path, value in changes.items()}
    peak = int(max(sum(fit.estimate.parts.values()), fit.estimate.loading))
    return MemoryPlan(fit.fits, peak, available, spelled, [*about_model, *about_adapter], spec, shape, fit)


def bytes_in(size: str | int, argument: str) -> int:
    """Parse a GPU's memory, such as 24Gi. Messages call it `argument`."""
    try:
        count = int(quantity.amount(str(size).removesuffix("B")))
    except ValueError as error:
        raise ClientError(f"{argument} {error}") from error
    if count < 2**20:
        raise ClientError(f"{argument} needs a unit, as in 24Gi")
    return count
