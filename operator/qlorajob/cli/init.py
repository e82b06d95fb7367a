"""`qlorajob init` prints a commented manifest to start from."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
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


def _scalar(value: object) -> str:
    """Spell a value so that every YAML reader reads the same. Some would take 5e-05 for text, and yes for true."""
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")
    is_plain = re.fullmatch(r"(?!(?i:true|false|null|yes|off)$)[a-z][\w./:@-]+\w", str(value), re.ASCII)
    return str(value) if is_plain else json.dumps(value)


_TEMPLATES.filters["scalar"] = _scalar


@dataclass(frozen=True)
class NewJob:
    """The name, the URIs and the objective that the user gives for a new manifest."""

    name: str
    model: str
    dataset: str
    output: str | None
    objective: str = "sft"
    adapter: str | None = None


def main(job: NewJob, pods: int, gpus: int) -> int:
    # Preference training drifts far from the starting model at the rate that suits SFT.
    rate = 0.0002 if job.objective == "sft" else 0.00005
    training = {"epochs": 1, "batchSize": max(16, pods * gpus), "learningRate": rate}
    return write(job, training, {"pods": pods, "gpusPerPod": gpus, "strategy": "ddp"})


def write(job: NewJob, training: Mapping[str, Any], distributed: Mapping[str, Any], notes: Sequence[str] = ()) -> int:
    """Print the manifest and then validate it, so that the user also gets one that needs fixing."""
    content = _TEMPLATES.get_template("job.yaml.j2").render(
        name=job.name,
        model=job.model,
        adapter=job.adapter,
        objective=job.objective,
        dataset=job.dataset,
        output=job.output or f"pvc://training/{job.name}",
        training=training,
        distributed=distributed,
        notes=notes,
    )
    print(content, end="")
    validate(manifest.parse(content)[0])
    return 0
