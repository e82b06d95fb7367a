"""Builds, loads and changes manifests."""

import contextlib
import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qlorajob.api import manifest, names
from qlorajob.api.base import Model
from qlorajob.api.spec import Spec
from qlorajob.client import files, memory
from qlorajob.client.errors import ClientError
from qlorajob.client.memory import MemoryPlan
from qlorajob.client.volumes import Volumes, folders
from qlorajob.planning import edits, sweeps
from qlorajob.planning.job_set import JobSet


@dataclass(frozen=True)
class Manifest:
    """One or more QLoraJobs, with the other objects of their file. Each method that changes it returns a new one.

    Where it holds several jobs, the argument `job` names the one that a call is about.
    """

    objects: list[dict[str, Any]]
    """The objects as JSON data."""

    def __post_init__(self) -> None:
        with _as_client_errors("the manifest "):
            manifest.jobs_among(self.objects)

    @property
    def jobs(self) -> list[dict[str, Any]]:
        """The QLoraJobs among the objects."""
        return manifest.jobs_among(self.objects)

    def validate(self) -> None:
        """Raise InvalidJob, with each mistake and its field, for the first job that could not run."""
        JobSet(self.jobs).in_order()

    def plan(self, gpu_memory: str | int, *, job: str | None = None, volumes: Volumes | None = None) -> MemoryPlan:
        """Estimate whether the job fits GPUs of this size, which is in bytes or a quantity such as 24Gi."""
        available = memory.bytes_in(gpu_memory, "gpu_memory")
        return memory.plan(JobSet(self.jobs), self._index(job), folders(volumes), available)

    def changed(self, settings: Mapping[str, Any], *, name: str | None = None, job: str | None = None) -> "Manifest":
        """Set fields by their paths, as in `{"training.learningRate": 1e-4}`, or rename the job. None removes one."""
        index = self._index(job)
        with _as_client_errors():
            new = edits.changed(self.jobs[index], {path: _as_json(value) for path, value in settings.items()})
        return self._replacing(index, [new | {"metadata": new.get("metadata", {}) | {"name": name}} if name else new])

    def sweep(self, grid: Mapping[str, Iterable[Any]], *, job: str | None = None) -> "Manifest":
        """Replace the job by a labelled one for each combination of these fields' values, with its own output."""
        index, jobs = self._index(job), JobSet(self.jobs)
        for other in jobs.indexes:
            if any(writer.key == str(index) for need in jobs.needs(other) for writer in need.writers):
                problem = f"{jobs.name(other)} starts from the output of {jobs.name(index)}, which a sweep moves"
                raise ClientError(f"{problem}: take {jobs.name(other)} out until the best of them is known")
        if path := next((path for path, values in grid.items() if isinstance(values, str)), None):
            raise ClientError(f"the values of {path} must be a list, and not one text")
        with _as_client_errors():
            made = sweeps.jobs(self.jobs[index], {path: _as_json(list(values)) for path, values in grid.items()})
        (swept := self._replacing(index, made)).validate()
        return swept

    def to_yaml(self) -> str:
        """Return the text of a file for `kubectl apply` or for Git."""
        return manifest.dump(self.objects)

    def _index(self, job: str | None) -> int:
        jobs = JobSet(self.jobs)
        found = [index for index in jobs.indexes if job in (None, jobs.name(index))]
        if len(found) != 1:
            listed = ", ".join(map(jobs.name, jobs.indexes))
            problem = "has several jobs" if found else f"has no job {job}"
            raise ClientError(f"the manifest {problem}: name one of {listed} with --job, or in Python with `job`")
        return found[0]

    def _replacing(self, index: int, jobs: list[dict[str, Any]]) -> "Manifest":
        old = self.jobs[index]
        return Manifest(copy.deepcopy([new for item in self.objects for new in (jobs if item is old else [item])]))


def load(path: str | os.PathLike[str]) -> Manifest:
    """Read a YAML or JSON file as kubectl would. It is validated when it is submitted."""
    with _as_client_errors(f"{path} "):
        objects = manifest.parse(files.read_text(Path(path).expanduser()))
        manifest.jobs_among(objects)
    return Manifest(objects)


def build(
    name: str, spec: Spec | Mapping[str, Any], *, namespace: str | None = None, labels: Mapping[str, str] | None = None
) -> Manifest:
    """Make a valid job. The spec and each part of it is a model of `qlorajob.api`, or is spelled as in YAML."""
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    built = Manifest(
        [_as_json({"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec})]
    )
    built.validate()
    return built


def _as_json(value: Any) -> Any:
    """Return what the value would be if it had been read from a file."""

    def plain(unknown: Any) -> Any:
        if isinstance(unknown, Model):
            return unknown.model_dump(mode="json", by_alias=True, exclude_unset=True)
        if isinstance(unknown, Mapping):
            return dict(unknown)
        if hasattr(unknown, "tolist"):  # NumPy's arrays and numbers
            return unknown.tolist()
        raise ClientError(f"{unknown!r} cannot be in a manifest, which holds only text, numbers, lists and mappings")

    return manifest.parse(json.dumps({"value": value}, default=plain))[0].get("value")


@contextlib.contextmanager
def _as_client_errors(subject: str = "") -> Iterator[None]:
    try:
        yield
    except (manifest.ManifestError, edits.InvalidEdit) as error:
        raise ClientError(f"{subject}{error}") from error
