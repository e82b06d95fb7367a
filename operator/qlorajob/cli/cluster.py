"""Connects a command to the same cluster that kubectl would use."""

from dataclasses import dataclass

from qlorajob.client import Client
from qlorajob.client.volumes import Volumes


@dataclass(frozen=True)
class Cluster:
    """The cluster and namespace that the flags select. A flag that was not given is None."""

    namespace: str | None
    context: str | None
    kubeconfig: str | None

    def client(self, volumes: Volumes | None = None) -> Client:
        return Client(self.namespace, self.context, self.kubeconfig, volumes=volumes)
