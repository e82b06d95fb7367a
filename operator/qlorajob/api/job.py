"""Defines the QLoraJob as a whole."""

from dataclasses import dataclass, field
from datetime import datetime

from qlorajob.api.spec import Spec
from qlorajob.api.status import Status


@dataclass(frozen=True)
class QLoraJob:
    """A job whose spec has passed validation."""

    name: str
    spec: Spec
    namespace: str | None = None
    uid: str | None = None
    generation: int = 1
    labels: dict[str, str] = field(default_factory=dict)
    status: Status = field(default_factory=Status)
    created: datetime | None = None
    """When the API server created it, if one has."""
