"""Collects the settings in force for a job, so that a suggested fix can quote each field's current value."""

from collections.abc import Iterator
from typing import Any

from qlorajob.api.spec import Spec
from qlorajob.api.status import Status
from qlorajob.diagnosis.verdict import JobFacts
from qlorajob.planning import resolve
from qlorajob.render import pod, resources


def of(spec: Spec, status: Status) -> JobFacts:
    """Return the spec's values by field path, together with those that the operator or the trainer chose."""
    chosen_micro_batch = status.attempts[-1].micro_batch_size if status.attempts else None
    requests = resources.requests(spec, status.download_bytes)
    derived = {
        "spec.training.microBatchSize": spec.training.micro_batch_size or chosen_micro_batch,
        "spec.training.compile": bool(spec.training.compile),
        "spec.pod.sharedMemory": resources.shared_memory(spec),
        "spec.pod.image": spec.pod.image or (status.images.trainer if status.images else None),
        **{f"spec.pod.resources.requests.{name}": value for name, value in requests.items()},
    }
    given = dict(_flattened("spec", spec.to_wire())) | ({"spec.pod.env": None} if spec.pod.env else {})
    values = given | derived
    texts = {path: _spelt(value) for path, value in values.items() if value is not None}
    plan = resolve.plan(spec, resolve.locations(spec, pod.volume_folder))
    return JobFacts(spec.script is not None, texts, plan.newer_fields() if plan else (), frozenset(given), False)


def _spelt(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _flattened(f"{path}.{key}", child)
    elif not isinstance(value, list):
        yield path, value
    elif value and all(isinstance(item, str) for item in value):  # this skips `env`, which may hold secrets
        yield path, f"[{', '.join(value)}]"
