"""Renders what a pod needs to reach the hub, buckets and registries: Secrets, and labels for an identity."""

from collections.abc import Iterator
from typing import Any

from qlorajob.api.locations import bucket_settings, reached_by
from qlorajob.api.spec import Spec, credentials_prefix
from qlorajob_supervisor.launch import SECRET_PREFIX

_LOGINS_FOLDER = "/qlorajob/logins"


def variables(spec: Spec) -> list[dict[str, Any]]:
    """Return the container's `env` entries that hold tokens, or say where a registry's login is."""
    names = {path: "HF_TOKEN" if path == "model" else f"{credentials_prefix(path)}TOKEN" for path in spec.remotes()}
    secrets = {names[path]: getattr(section, "token_secret", None) for path, section in spec.remotes().items()}
    tokens = [{"name": name, "valueFrom": {"secretKeyRef": key.to_wire()}} for name, key in secrets.items() if key]
    folders = login_folders(spec).items()
    return tokens + [{"name": f"{credentials_prefix(path)}DOCKER_CONFIG", "value": folder} for path, folder in folders]


def login_folders(spec: Spec) -> dict[str, str]:
    """Return the folder where each copy's Docker config is mounted, by the copy's field path."""
    paths = (path for path, settings in spec.registries().items() if settings.credentials_secret)
    return {path: f"{_LOGINS_FOLDER}/{number}" for number, path in enumerate(paths)}


def login_volumes(spec: Spec) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield each Docker config's volume with its mount. Unlike a variable, a volume follows a renewed Secret."""
    items = [{"key": ".dockerconfigjson", "path": "config.json"}]
    for number, (path, folder) in enumerate(login_folders(spec).items()):
        secret = {"secretName": spec.registries()[path].credentials_secret, "items": items}
        yield {"name": f"login-{number}", "secret": secret}, {"mountPath": folder, "readOnly": True}


def variable_sources(spec: Spec) -> list[dict[str, Any]]:
    """Return the container's `envFrom`. Each Secret comes twice, so that the supervisor knows which values to mask."""
    sources = [*_bucket_credentials(spec), *(source.to_wire() for source in spec.pod.env_from)]
    secrets = [source["secretRef"] for source in sources if "secretRef" in source]
    return sources + [{"prefix": f"{SECRET_PREFIX}{n}_", "secretRef": secret} for n, secret in enumerate(secrets)]


def pod_labels(spec: Spec) -> dict[str, str]:
    """Return the labels by which a cloud gives the pod its workload identity. Only AKS needs one."""
    in_azure = (
        section for section in spec.remotes().values() if any(text.startswith("az://") for text in reached_by(section))
    )
    needs_identity = any(not (section.azure and section.azure.credentials_secret) for section in in_azure)
    return {"azure.workload.identity/use": "true"} if needs_identity and spec.pod.service_account_name else {}


def _bucket_credentials(spec: Spec) -> list[dict[str, Any]]:
    """Return the buckets' Secrets, each under its own prefix, as the places may be in different accounts."""
    return [
        {"prefix": credentials_prefix(path), "secretRef": {"name": settings.credentials_secret}}
        for path, section in spec.remotes().items()
        for settings in bucket_settings(section).values()
        if settings.credentials_secret
    ]
