"""Says where the API server keeps each kind of object."""

from collections.abc import Mapping
from typing import Any

from qlorajob.api import names

_COLLECTIONS = {
    "ConfigMap": "/api/v1/namespaces/{}/configmaps",
    "Event": "/api/v1/namespaces/{}/events",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "Lease": "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
    "Node": "/api/v1/nodes",
    "Pod": "/api/v1/namespaces/{}/pods",
    "Service": "/api/v1/namespaces/{}/services",
    **{version: f"/apis/{version}/namespaces/{{}}/podgroups" for version in names.POD_GROUP_VERSIONS.values()},
    names.KIND: f"/apis/{names.API_VERSION}/namespaces/{{}}/{names.PLURAL}",
}


def kind_of(item: Mapping[str, Any]) -> str:
    """Return the key of an object's collection. Two APIs have a PodGroup, so those go by their API's version."""
    return str(item["apiVersion" if item["kind"] == "PodGroup" else "kind"])


def path_of(kind: str, namespace: str, name: str | None = None) -> str:
    """Return the path of an object, or of its collection. An empty `namespace` means all namespaces."""
    collection = _COLLECTIONS[kind].format(namespace) if namespace else _COLLECTIONS[kind].replace("/namespaces/{}", "")
    return collection + (f"/{name}" if name else "")
