"""Says where the API server keeps each kind of object."""

from qlorajob.api import names

_COLLECTIONS = {
    "ConfigMap": "/api/v1/namespaces/{}/configmaps",
    "Event": "/api/v1/namespaces/{}/events",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "Lease": "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
    "Pod": "/api/v1/namespaces/{}/pods",
    "Service": "/api/v1/namespaces/{}/services",
    names.KIND: f"/apis/{names.API_VERSION}/namespaces/{{}}/{names.PLURAL}",
}


def path_of(kind: str, namespace: str, name: str | None = None) -> str:
    """Return the path of an object, or of its collection. An empty `namespace` means all namespaces."""
    collection = _COLLECTIONS[kind].format(namespace) if namespace else _COLLECTIONS[kind].replace("/namespaces/{}", "")
    return collection + (f"/{name}" if name else "")
