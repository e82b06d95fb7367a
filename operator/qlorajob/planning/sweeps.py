"""Makes one job for each combination of some fields' values.

A job's name and output follow from its own values alone. A value can therefore be added to a sweep that is already
applied, or taken from it, and the other jobs stay as they are.
"""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from qlorajob.api import names
from qlorajob.api.base import DNS_NAME
from qlorajob.planning import edits
from qlorajob.planning.addresses import as_mapping
from qlorajob.planning.edits import InvalidEdit

MOST_JOBS = 256
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LABEL_VALUE = re.compile(r"[a-zA-Z0-9]([-\w.]{0,61}[a-zA-Z0-9])?", re.ASCII)
_HASH_DIGITS = 8


def jobs(base: Mapping[str, Any], grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Return the jobs for each combination of the values in `grid`, which holds them by their fields' paths."""
    name, paths = as_mapping(base.get("metadata")).get("name"), _checked_paths(grid)
    if not (isinstance(name, str) and re.fullmatch(DNS_NAME, name) and len(name) <= names.MAX_NAME_LENGTH):
        raise InvalidEdit("the job needs a valid metadata.name, which labels its sweep")
    if (count := math.prod(map(len, grid.values()))) > MOST_JOBS:
        raise InvalidEdit(f"these values make {count:,} jobs, and a sweep may have {MOST_JOBS}")
    return [_job(base, dict(sorted(zip(paths, values, strict=True)))) for values in itertools.product(*grid.values())]


def _checked_paths(grid: Mapping[str, Sequence[Any]]) -> list[str]:
    if not (paths := [edits.below_spec(path) for path in grid]):
        raise InvalidEdit("a sweep needs a field to vary")
    for one, other in itertools.permutations(paths, 2):
        if one == other or other.startswith((f"{one}.", f"{one}[")):
            raise InvalidEdit(f"{other} is set twice" if one == other else f"{other} is part of {one}: vary only one")
    for path, values in zip(paths, grid.values(), strict=True):
        if path in ("output", "output.uri"):
            raise InvalidEdit(f"{path} cannot be varied, as the sweep gives each job an output of its own")
        if not (texts := [_json(value) for value in values]):
            raise InvalidEdit(f"{path} has no values")
        if len(set(texts)) < len(texts):
            raise InvalidEdit(f"{path} has the value {max(texts, key=texts.count)} twice")
    return paths


def _job(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    given, spec = as_mapping(base.get("metadata")), edits.changed(base, settings)["spec"]
    sweep = str(given.get("name"))
    name = _name(sweep, settings)
    swept = {names.SWEPT_PREFIX + _label(path): _label(_text(value)) for path, value in settings.items()}
    annotations = {key: value for key, value in as_mapping(given.get("annotations")).items() if key != _LAST_APPLIED}
    metadata = {
        "name": name,
        **({"namespace": given["namespace"]} if "namespace" in given else {}),
        "labels": {**as_mapping(given.get("labels")), names.SWEEP_LABEL: sweep, **swept},
        "annotations": annotations | {names.SWEPT_ANNOTATION: _json(settings)},
    }
    job = {"apiVersion": base.get("apiVersion"), "kind": base.get("kind"), "metadata": metadata, "spec": spec}
    output = as_mapping(spec.get("output"))
    copies = enumerate(output["publish"] if isinstance(output.get("publish"), list) else ())
    places = {"output": output, **{f"output.publish[{index}]": as_mapping(copy) for index, copy in copies}}
    uris = {path: place["uri"] for path, place in places.items() if isinstance(place.get("uri"), str)}
    return edits.changed(job, {f"{path}.uri": _own_place(uri, name) for path, uri in uris.items()})


def _own_place(uri: str, name: str) -> str:
    """Return a job's own folder below a folder, branch of a repository on the hub, or tag of an image."""
    scheme, separator, _ = uri.partition("://")
    if scheme == "oci":
        return f"{uri}-{name}"
    if scheme == "hf" or not separator:
        return uri.rstrip("/") + ("-" if "@" in uri else "@") + name
    return f"{uri.removesuffix('/')}/{name}"


def _name(sweep: str, settings: Mapping[str, Any]) -> str:
    """Spell the settings out, and end with their hash unless those words tell every combination apart."""
    words = [word for path, value in settings.items() for word in (path.rpartition(".")[2].lower(), _text(value))]
    name = "-".join([sweep, *words])
    is_exact = all(re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", word) for word in words)
    if is_exact and len(name) <= names.MAX_NAME_LENGTH:
        return name
    return _with_hash(re.sub(r"[^a-z0-9]+", "-", name.lower()), _json([sweep, settings]))


def _label(text: str) -> str:
    if _LABEL_VALUE.fullmatch(text):
        return text
    return _with_hash(re.sub(r"[^a-zA-Z0-9.]+", "-", text), text)


def _with_hash(readable: str, exact: str) -> str:
    digest = hashlib.sha256(exact.encode(errors="backslashreplace")).hexdigest()[:_HASH_DIGITS]
    return f"{readable[: names.MAX_NAME_LENGTH - _HASH_DIGITS - 1].strip('-.')}-{digest}".lstrip("-")


def _text(value: Any) -> str:
    if isinstance(value, float):
        return format(Decimal(repr(value)).normalize(), "f")
    return value if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
