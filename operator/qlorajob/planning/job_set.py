"""Holds the jobs of one manifest, and knows which of them start from what others write."""

from collections.abc import Sequence
from typing import Any

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.api.status import Status
from qlorajob.planning.addresses import as_mapping
from qlorajob.planning.chains import Chains, Need
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate


class JobSet:
    """Jobs that are applied together. Each is known by its index, since a name may be missing or repeated."""

    def __init__(self, manifests: Sequence[dict[str, Any]]) -> None:
        self.manifests, self.indexes = manifests, range(len(manifests))
        self._chains = Chains()
        named = (self._metadata(index).get("namespace") for index in self.indexes)
        self._namespace = str(next(filter(None, named), ""))
        for index in self.indexes:
            self.record(index, Status())

    @property
    def has_several(self) -> bool:
        return len(self.manifests) > 1

    def name(self, index: int) -> str:
        return str(self._metadata(index).get("name", f"job {index + 1}"))

    def record(self, index: int, status: Status) -> None:
        """Note how far a job has got, for the jobs that start from it."""
        metadata = {"name": self.name(index), "namespace": self._metadata(index).get("namespace") or self._namespace}
        spec = self.manifests[index].get("spec")
        self._chains.keep(str(index), {"metadata": metadata, "spec": spec, "status": status.to_wire()})

    def needs(self, index: int) -> list[Need]:
        return self._chains.needs(str(index))

    def writer(self, index: int, field: str) -> int | None:
        """Return the last of the other jobs that write what one of a job's fields names, if any does."""
        writers = (int(writer.key) for need in self.needs(index) if need.field == field for writer in need.writers)
        return max(writers, default=None)

    def validated(self, index: int, defaults: ClusterDefaults | None = None) -> QLoraJob:
        """Return a job, or raise InvalidJob with every finding. Being in a cycle with the others is one."""
        cycles = [need.finding() for need in self.needs(index) if need.cycle]
        try:
            job = validate(self.manifests[index], defaults=defaults)
        except InvalidJob as invalid:
            raise InvalidJob(self._metadata(index).get("name"), invalid.findings + cycles) from invalid
        if cycles:
            raise InvalidJob(job.name, cycles)
        return job

    def in_order(self) -> list[int]:
        """Validate every job, and return the indexes with each job after those that it starts from."""
        for index in self.indexes:
            self.validated(index)
        return [int(key) for key in self._chains.in_order()]

    def _metadata(self, index: int) -> dict[str, Any]:
        return dict(as_mapping(self.manifests[index].get("metadata")))
