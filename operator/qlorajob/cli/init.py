"""`qlorajob init` prints a commented manifest to start from."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from qlorajob.api import manifest
from qlorajob.planning.validation import validate

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
# A value goes without quotes only if every YAML reader would read it as the same text.
_TEMPLATES.filters["scalar"] = lambda value: (
    value
    if re.fullmatch(r"(?!(?i:true|false|null|yes|off)$)[a-z][\w./:@-]+\w", str(value), re.ASCII)
    else json.dumps(value)
)


@dataclass(frozen=True)
class NewJob:
    """The name and the URIs that the user gives for a new manifest."""

    name: str
    model: str
    dataset: str
    output: str | None


def main(job: NewJob, pods: int, gpus: int) -> int:
    training = {"epochs": 1, "batchSize": max(16, pods * gpus), "learningRate": 0.0002}
    return write(job, training, {"pods": pods, "gpusPerPod": gpus, "strategy": "ddp"})


def write(job: NewJob, training: Mapping[str, Any], distributed: Mapping[str, Any], notes: Sequence[str] = ()) -> int:
    """Print the manifest and then validate it, so that the user also gets one that needs fixing."""
    content = _TEMPLATES.get_template("job.yaml.j2").render(
        name=job.name,
        model=job.model,
        dataset=job.dataset,
        output=job.output or f"pvc://training/{job.name}",
        training=training,
        distributed=distributed,
        notes=notes,
    )
    print(content, end="")
    validate(manifest.parse(content)[0])
    return 0
