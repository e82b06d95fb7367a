import json
import os
import urllib.parse
import urllib.request
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from qlorajob.api import quantity
from qlorajob.api.spec import Spec
from qlorajob.cli.errors import UsageError
from qlorajob.cli.volumes import job_with_volumes
from qlorajob.local import machine
from qlorajob.planning import advice
from qlorajob.planning.validation import validate
from qlorajob.sizing.shape import ModelShape, UnknownShape

_GIB = 2**30


def main(arguments: Namespace) -> int:
    with job_with_volumes(arguments) as (manifest, volumes):
        try:
            spec = validate(manifest).spec
            if spec.script:
                raise UsageError("a job with spec.script uses memory in its own way")
            available = int(quantity.amount(arguments.gpu_memory.removesuffix("B")))
            if available < 2**20:
                raise UsageError("--gpu-memory needs a unit, as in 24Gi")
            shape = ModelShape.of(_config(spec, volumes))
        except (machine.CannotRunHere, UnknownShape) as error:
            raise UsageError(str(error)) from error
        except ValueError as error:
            raise UsageError(f"--gpu-memory {error}") from error
    fit = advice.fit(spec, shape, available)
    print(f"Micro-batch {fit.micro_batch_size}, {fit.checkpointed_layers} of {shape.layers} layers checkpointed.")
    if fit.dequantised_layers:
        print(f"There is memory to spare, so {fit.dequantised_layers} layers stay dequantised.")
    print("For each rank, if every example has the maximum length:\n")
    totals = {"A training step": sum(fit.estimate.parts.values()), "Loading the model": fit.estimate.loading}
    for name, size in ({f"  {name}": size for name, size in fit.estimate.parts.items()} | totals).items():
        print(f"{name:<40}{size / _GIB:>7.2f} GiB")
    print(
        f"\nIt {'fits' if fit.fits else 'does not fit'} in {available / _GIB:.4g} GiB, a tenth of which is kept free."
    )
    if not fit.fits:
        print(_described(advice.cheapest_change(spec, shape, available)))
    return 0 if fit.fits else 1


def _described(changes: advice.Changes | None) -> str:
    if changes is None:
        return "No setting makes it fit: use GPUs with more memory, or a smaller model."
    paths = {f"spec.{'.'.join(map(to_camel, path.split('.')))}": value for path, value in changes.items()}
    steps = (f"remove {path}" if value is None else f"set {path} to {value}" for path, value in paths.items())
    return f"It would if you {' and '.join(steps)}."


def _config(spec: Spec, volumes: Mapping[str, Path]) -> dict[str, Any]:
    """Fetched by hand, so that this command needs no training stack."""
    uri = spec.uris()["model.uri"]
    place = machine.locations(spec, volumes, ["model.uri"])["model.uri"]
    try:
        if uri.scheme != "hf":
            return dict(json.loads(Path(place, "config.json").read_bytes()))
        hub, revision = (
            os.environ.get("HF_ENDPOINT", "https://huggingface.co"),
            urllib.parse.quote(uri.revision or "main", ""),
        )
        request = urllib.request.Request(f"{hub.rstrip('/')}/{place}/resolve/{revision}/config.json")
        if token := os.environ.get("HF_TOKEN", "").strip():
            request.add_header("Authorization", f"Bearer {token}")
        with urllib.request.urlopen(request, timeout=30) as response:
            return dict(json.load(response))
    except (OSError, TypeError, ValueError) as error:
        gated = " (a gated model needs HF_TOKEN)" if getattr(error, "code", None) in (401, 403) else ""
        raise UsageError(f"cannot read the config.json of {place}: {error}{gated}") from error
