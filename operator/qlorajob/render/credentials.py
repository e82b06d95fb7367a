"""Renders what a pod needs to reach the hub and the buckets: Secrets as variables, and labels for an identity."""

from typing import Any

from qlorajob.api.spec import Spec, credentials_prefix
from qlorajob_supervisor.launch import SECRET_PREFIX


def variables(spec: Spec) -> list[dict[str, Any]]:
    """Return the container's `env` entries that hold tokens."""
    holders = {"HF_TOKEN": spec.model} | {f"{credentials_prefix(path)}TOKEN": s for path, s in spec.remotes().items()}
    secrets = {name: getattr(holder, "token_secret", None) for name, holder in holders.items()}
    return [{"name": name, "valueFrom": {"secretKeyRef": key.to_wire()}} for name, key in secrets.items() if key]


def variable_sources(spec: Spec) -> list[dict[str, Any]]:
    """Return the container's `envFrom`. Each Secret comes twice, so that the supervisor knows which values to mask."""
    sources = [*_s3_credentials(spec), *(source.to_wire() for source in spec.pod.env_from)]
    secrets = [source["secretRef"] for source in sources if "secretRef" in source]
    return sources + [{"prefix": f"{SECRET_PREFIX}{n}_", "secretRef": secret} for n, secret in enumerate(secrets)]


def pod_labels(spec: Spec) -> dict[str, str]:
    """Return the labels by which a cloud gives the pod its workload identity."""
    return {}


def _s3_credentials(spec: Spec) -> list[dict[str, Any]]:
    """Return the S3 Secrets, each under its own prefix, as the data and the output may be in different accounts."""
    return [
        {"prefix": credentials_prefix(path), "secretRef": {"name": section.s3.credentials_secret}}
        for path, section in spec.remotes().items()
        if section.s3 and section.s3.credentials_secret
    ]
