import json
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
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
# Bare only where no YAML reader could take it for anything but that text.
_TEMPLATES.filters["scalar"] = lambda value: (
    value
    if re.fullmatch(r"(?!(?i:true|false|null|yes|off)$)[a-z][\w./:@-]+\w", str(value), re.ASCII)
    else json.dumps(value)
)


def main(arguments: Namespace) -> int:
    training = {"epochs": 1, "batchSize": max(16, arguments.pods * arguments.gpus), "learningRate": 0.0002}
    return write(arguments, training, {"pods": arguments.pods, "gpusPerPod": arguments.gpus, "strategy": "ddp"})


def write(
    arguments: Namespace, training: Mapping[str, Any], distributed: Mapping[str, Any], notes: Sequence[str] = ()
) -> int:
    """Prints the manifest, even one that needs mending."""
    content = _TEMPLATES.get_template("job.yaml.j2").render(
        name=arguments.name,
        model=arguments.model,
        dataset=arguments.dataset,
        output=arguments.output or f"pvc://training/{arguments.name}",
        training=training,
        distributed=distributed,
        notes=notes,
    )
    print(content, end="")
    validate(manifest.documents(content.encode())[0])
    return 0
