"""`qlorajob init` prints a commented manifest to start from."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import jinja2
import yaml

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
    if isinstance(value, str) and not is_plain:  # JSON's escapes would split an emoji in two
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
    return str(value) if is_plain else json.dumps(value)


def _block(value: object) -> list[str]:
    """Write a mapping or a list as lines of YAML. What holds only a few scalars stays on one line."""
    if isinstance(value, list):
        return [("  " if row else "- ") + line for item in value for row, line in enumerate(_block(item))]
    if not (isinstance(value, dict) and value):
        return [_flow(value)]
    lines = []
    for key, item in value.items():
        is_nested = isinstance(item, dict) or (isinstance(item, list) and any(isinstance(x, dict) for x in item))
        if is_nested and item:
            lines += [f"{_scalar(key)}:", *(f"  {line}" for line in _block(item))]
        else:
            lines.append(f"{_scalar(key)}: {_flow(item)}")
    return lines


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else _scalar(value)


_TEMPLATES.filters |= {"scalar": _scalar, "block": _block}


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
    """Print a manifest with comments on what else it could set."""
    return _print(
        "job.yaml.j2",
        name=job.name,
        model=job.model,
        adapter=job.adapter,
        objective=job.objective,
        dataset=job.dataset,
        output=job.output or _default_output(job.name),
        training=training,
        distributed=distributed,
        notes=notes,
    )


def write_spec(name: str, spec: Mapping[str, Any], notes: Sequence[str]) -> int:
    """Print the manifest of a whole spec. Each note must be one printable line."""
    output = {"uri": _default_output(name)} | spec.get("output", {})
    return _print("imported.yaml.j2", name=name, spec={**spec, "output": output}, notes=notes)


def _default_output(name: str) -> str:
    return f"pvc://training/{name}"


def _print(template: str, **variables: Any) -> int:
    """Print the manifest and then validate it, so that the user also gets one that needs fixing."""
    content = _TEMPLATES.get_template(template).render(variables)
    print(content, end="")
    validate(manifest.parse(content)[0])
    return 0
