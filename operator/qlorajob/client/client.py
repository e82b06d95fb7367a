"""Submits jobs to a cluster or to this machine, and finds them again."""

import copy
import functools
import os
from collections.abc import Callable, Sequence
from typing import Self

from qlorajob.api import names
from qlorajob.client.backend import Backend, Object
from qlorajob.client.errors import ClientError
from qlorajob.client.job import Job
from qlorajob.client.manifest import Manifest
from qlorajob.client.volumes import Volumes, folders
from qlorajob.planning.job_set import JobSet

Jobs = list[Job]


class Client:
    """A connection to the cluster and the namespace that kubectl would use with the same arguments.

    `volumes` names the claims that are mounted on this machine, so that a report is read there and not through a pod.
    It connects on its first use. It can be shared by threads, and used where an event loop runs, as in a notebook.
    """

    def __init__(
        self,
        namespace: str | None = None,
        context: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        *,
        volumes: Volumes | None = None,
    ) -> None:
        self._namespace, self._context = namespace, context
        self._kubeconfig, self._volumes = kubeconfig and os.fspath(kubeconfig), folders(volumes)

    @classmethod
    def local(cls, volumes: Volumes | None = None) -> Self:
        """Return a client that runs jobs on this machine as `qlorajob run` does, one at a time, in the background.

        When it is closed, or Python exits, the running job saves a checkpoint and stops.
        """
        from qlorajob.client.local import LocalBackend

        client = cls(volumes=volumes)
        client._backend = LocalBackend(client._volumes)
        return client

    @functools.cached_property
    def _backend(self) -> Backend:
        from qlorajob.client.cluster import ClusterBackend  # aiohttp is slow to import

        return ClusterBackend(self._context, self._kubeconfig or None, self._volumes)

    @property
    def namespace(self) -> str:
        """The namespace of the jobs whose manifests name none."""
        return self._namespace or self._backend.namespace

    def submit(self, manifest: Manifest) -> Job:
        """Validate a manifest with one job, and apply it with its ConfigMaps.

        As with kubectl, applying the same job again changes nothing, and returns the job that exists.
        """
        if manifest.jobs[1:]:
            raise ClientError(f"the manifest has {len(manifest.jobs)} jobs: use submit_all, which returns each")
        return self.submit_all(manifest)[0]

    def submit_all(self, manifest: Manifest, on_applied: Callable[[Object], None] = lambda _: None) -> Jobs:
        """Validate all of a manifest's jobs, then apply and return them, each after those that it starts from."""
        in_order = (manifest.jobs[index] for index in JobSet(manifest.jobs).in_order())
        objects = copy.deepcopy(
            [next(in_order) if each.get("kind") == names.KIND else each for each in manifest.objects]
        )
        self._require_ours(objects)
        for item in objects:
            item["metadata"].setdefault("namespace", self.namespace)
        self._backend.check(objects)
        jobs = []
        for item in objects:
            on_applied(applied := self._backend.apply(item))
            jobs += [self._job(applied)] if item["kind"] == names.KIND else []
        return jobs

    def get(self, name: str) -> Job:
        """Return the job of this name, or raise JobNotFound."""
        return Job(self._backend, self.namespace, name, self._backend.get(self.namespace, name))

    def list(self, selector: str = "", *, all_namespaces: bool = False) -> Jobs:
        """Return the jobs by name, or those that match a label selector such as `qlorajob.dev/sweep=support-bot`."""
        found = map(self._job, self._backend.labelled("" if all_namespaces else self.namespace, selector))
        return sorted(found, key=lambda job: (job.namespace, job.name))

    def close(self) -> None:
        """Close the connection, or stop the jobs on this machine. Those in a cluster go on."""
        if "_backend" in vars(self):
            self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _job(self, found: Object) -> Job:
        return Job(self._backend, found["metadata"]["namespace"], found["metadata"]["name"], found)

    def _require_ours(self, objects: Sequence[Object]) -> None:
        seen: dict[tuple[str, ...], Object] = {}
        for item in objects:
            kind, metadata = item.get("kind"), item.get("metadata")
            if kind not in (names.KIND, "ConfigMap") or not isinstance(metadata, dict) or "name" not in metadata:
                raise ClientError("submit takes named QLoraJobs and ConfigMaps; use kubectl apply for anything else")
            name, namespace = metadata["name"], metadata.get("namespace", self._namespace)
            if self._namespace and namespace != self._namespace:
                raise ClientError(f"{name} is in the namespace {namespace}, not {self._namespace}")
            if seen.setdefault((kind, str(namespace), str(name)), item) != item:
                raise ClientError(f"two different {kind}s have the name {name}")
