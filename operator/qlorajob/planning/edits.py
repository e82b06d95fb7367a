"""Changes a manifest's fields by their paths, such as `training.learningRate` or `script.args[1]`."""

import copy
import re
from collections.abc import Mapping
from typing import Any

_PATH = re.compile(r"\w+(\[\d+\])*(\.\w+(\[\d+\])*)*", re.ASCII)


class InvalidEdit(ValueError):
    """A change cannot be made to a manifest."""


def below_spec(path: str) -> str:
    """Return a field's path without `spec.`, which may be given or left out."""
    if not _PATH.fullmatch(path):
        raise InvalidEdit(f"{path!r} is not a field's path, such as training.learningRate or script.args[1]")
    return path.removeprefix("spec.")


def changed(manifest: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a job with these fields of its spec set. None removes a field."""
    job = copy.deepcopy(dict(manifest))
    for path, value in settings.items():
        job["spec"] = _with_value(job.get("spec"), re.findall(r"\w+|\[\d+\]", below_spec(path)), value, "spec")
    return job


def _with_value(section: Any, steps: list[str], value: Any, reached: str) -> Any:
    """Return a copy of `section`, and so leave alone any other place that a YAML anchor shares it with."""
    if not steps:
        return copy.deepcopy(value)
    step, *rest = steps
    if step.startswith("["):
        if not isinstance(section, list) or (index := int(step[1:-1])) >= len(section):
            raise InvalidEdit(f"{reached} has no entry {step}")
        entry = _with_value(section[index], rest, value, reached + step)
        return [*section[:index], *([] if entry is None else [entry]), *section[index + 1 :]]
    if section is None and value is None:
        return None
    if not isinstance(section := {} if section is None else section, dict):
        raise InvalidEdit(f"{reached} is not a mapping, so it has no field {step}")
    fields = section | {step: _with_value(section.get(step), rest, value, f"{reached}.{step}")}
    return {name: each for name, each in fields.items() if each is not None}
