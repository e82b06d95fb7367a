"""Reads manifests and the cluster's defaults."""

from typing import Any

from pydantic import ValidationError

from qlorajob.api import manifest
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.cli.errors import UsageError
from qlorajob.cli.files import read_text
from qlorajob.client import Manifest


def objects_in(name: str) -> list[dict[str, Any]]:
    """Return every object in the file `name`."""
    try:
        return manifest.parse(read_text(name))
    except manifest.ManifestError as error:
        raise UsageError(f"{name} {error}") from error


def jobs_among(objects: list[dict[str, Any]], name: str) -> list[dict[str, Any]]:
    """Return the QLoraJobs among the objects that came from the file `name`."""
    try:
        return manifest.jobs_among(objects)
    except manifest.ManifestError as error:
        raise UsageError(f"{name} {error}") from error


def jobs_in(name: str) -> list[dict[str, Any]]:
    """Return the QLoraJobs in the file `name`."""
    return jobs_among(objects_in(name), name)


def manifest_in(name: str) -> Manifest:
    """Return the file `name` as the SDK takes it."""
    jobs_among(objects := objects_in(name), name)
    return Manifest(objects)


def defaults_in(name: str | None) -> ClusterDefaults:
    """Return the cluster's defaults from the file `name`, or the built-in ones if there is no file."""
    try:
        return ClusterDefaults.model_validate(next(iter(objects_in(name)), {}) if name else {})
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{name}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
