"""Validates a manifest. Every job passes through here before it runs."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from qlorajob.api import names
from qlorajob.api.base import DNS_NAME
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.api.spec import Spec
from qlorajob.api.status import Status
from qlorajob.planning.checks import check
from qlorajob.planning.findings import Finding, InvalidJob
from qlorajob.planning.schema_errors import from_validation_error


def validate(
    manifest: Mapping[str, Any], status: Status | None = None, defaults: ClusterDefaults | None = None
) -> QLoraJob:
    """Return the job in a manifest, or raise InvalidJob with every finding.

    If `defaults` is not given, whatever a cluster could allow is allowed.
    """
    defaults = defaults or ClusterDefaults(allow_ipc_lock=True)
    metadata = manifest["metadata"] if isinstance(manifest.get("metadata"), dict) else {}
    findings = list(_envelope(manifest, metadata))
    try:
        spec = Spec.model_validate(manifest.get("spec", {}), by_name=False)
    except ValidationError as error:
        findings += from_validation_error(error)
        raise InvalidJob(
            metadata.get("name"), findings + _findings_beside(error, manifest["spec"], defaults)
        ) from error
    findings += check(spec, defaults)
    if findings:
        raise InvalidJob(metadata.get("name"), findings)
    return QLoraJob(
        name=metadata["name"],
        namespace=metadata.get("namespace"),
        uid=metadata.get("uid"),
        generation=metadata.get("generation", 1),
        labels=metadata["labels"] if isinstance(metadata.get("labels"), dict) else {},
        spec=spec,
        status=status or Status(),
        created=_time(metadata.get("creationTimestamp")),
    )


def _time(text: object) -> datetime | None:
    """Parse a time that the API server has written. A manifest from a file may hold anything there."""
    try:
        time = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return time if time.tzinfo else None


def _findings_beside(error: ValidationError, spec: Any, defaults: ClusterDefaults) -> list[Finding]:
    """Return the findings in the sections that did parse, so that one mistake does not hide the others."""
    if not isinstance(spec, dict):
        return []
    broken = {detail["loc"][0] for detail in error.errors()}
    if "script" in broken:  # what the other sections need depends on it
        return []
    rest = Spec.model_validate({key: value for key, value in spec.items() if key not in broken}, by_name=False)
    return [finding for finding in check(rest, defaults) if not broken & finding.sections]


def _envelope(manifest: Mapping[str, Any], metadata: Mapping[str, Any]) -> Iterator[Finding]:
    """Check the parts of a manifest that lie outside `spec`."""
    for field, expected in (("apiVersion", names.API_VERSION), ("kind", names.KIND)):
        if manifest.get(field) != expected:
            yield Finding(field, f"must be {expected}")
    for field in manifest:
        if field not in ("apiVersion", "kind", "metadata", "spec", "status"):
            yield Finding(str(field), "is not a field at the top level: should it be indented under spec?")
    name = metadata.get("name")
    if not isinstance(name, str) or not re.fullmatch(DNS_NAME, name) or len(name) > names.MAX_NAME_LENGTH:
        yield Finding("metadata.name", f"must be 1 to {names.MAX_NAME_LENGTH} lower-case letters, digits, '-' or '.'")
