"""Caches the watched objects, reduced to what a decision needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qlorajob.api import names
from qlorajob.diagnosis import pods
from qlorajob.diagnosis.pods import Pod
from qlorajob.lifecycle.model import Gang
from qlorajob.planning.chains import Chains

# Namespace, QLoraJob uid and attempt. The namespace keeps out a pod elsewhere that has copied the job's labels.
AttemptKey = tuple[str, str, str]
_OWN_CONTROLLER = "kubernetes.io/job-controller"


@dataclass(frozen=True)
class BatchJob:
    """The fields of an attempt's Kubernetes Job that the operator reads."""

    name: str
    uid: str
    completions: int
    failed_indexes: frozenset[int]
    completed_indexes: frozenset[int]
    is_open: bool
    in_queue: bool
    suspended: bool
    managed_by: str | None

    def as_gang(self, pods: list[Pod]) -> Gang:
        made = {pod.index for pod in pods} | self.failed_indexes | self.completed_indexes
        may_create_pods = self.is_open and (self.suspended or len(made) < self.completions)
        return Gang(
            *(self.failed_indexes, self.completed_indexes, may_create_pods, self.in_queue, self.suspended),
            size=self.completions,
            managed_by=self.managed_by,
        )


class Cache:
    """Holds the QLoraJobs by uid, and their Jobs and pods by attempt.

    kopf's indexes are not used, because they take quadratic time to fill and cannot drop an object on request.
    """

    def __init__(self) -> None:
        self.jobs: dict[str, dict[str, Any]] = {}
        self.chains = Chains()
        self._attempt_of: dict[str, AttemptKey] = {}
        self._children: dict[AttemptKey, dict[str, BatchJob | Pod]] = {}

    def uids(self) -> set[str]:
        """Return the uids of all cached objects."""
        return self.jobs.keys() | self._attempt_of.keys()

    def attempt(self, job: Mapping[str, Any], number: int | str | None) -> tuple[BatchJob | None, list[Pod]]:
        """Return an attempt's Job, if it exists, and its pods in the order of their indexes."""
        key = (job["metadata"]["namespace"], job["metadata"]["uid"], str(number))
        children = self._children.get(key, {}).values()
        batch_job = next((each for each in children if isinstance(each, BatchJob)), None)
        return batch_job, sorted((each for each in children if isinstance(each, Pod)), key=lambda pod: pod.index)

    def keep(self, item: Mapping[str, Any]) -> set[str]:
        """Add or replace an object. Return the uids of the QLoraJob that it belongs to, and of any that wait for it."""
        metadata = item["metadata"]
        uid: str = metadata["uid"]
        if item["kind"] == names.KIND:
            self.jobs[uid] = {**item, "metadata": {k: v for k, v in metadata.items() if k != "managedFields"}}
            return {uid} | self.chains.keep(uid, item)
        self.forget(uid)  # its labels may have changed
        labels = metadata["labels"]
        key: AttemptKey = (metadata["namespace"], labels[names.UID_LABEL], labels.get(names.ATTEMPT_LABEL, ""))
        # This comes before parsing, so that an unreadable object cannot keep the cache from counting as filled.
        self._attempt_of[uid] = key
        child = pods.from_object(item) if item["kind"] == "Pod" else batch_job_from(item)
        self._children.setdefault(key, {})[uid] = child
        return {key[1]}

    def forget(self, uid: str) -> set[str]:
        """Remove an object. Return the uids of the QLoraJob that it belonged to, and of any that wait for it."""
        self.jobs.pop(uid, None)
        if (key := self._attempt_of.pop(uid, None)) is None:
            return {uid} | self.chains.forget(uid)
        siblings = self._children.get(key, {})
        siblings.pop(uid, None)
        if not siblings:
            self._children.pop(key, None)
        return {key[1]}


def batch_job_from(job: Mapping[str, Any]) -> BatchJob:
    spec, status = job["spec"], job.get("status", {})
    finished = any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in status.get("conditions", []))
    return BatchJob(
        name=job["metadata"]["name"],
        uid=job["metadata"]["uid"],
        completions=spec.get("completions", 1),
        failed_indexes=_indexes(status.get("failedIndexes", "")),
        completed_indexes=_indexes(status.get("completedIndexes", "")),
        is_open=not finished and spec.get("parallelism") != 0,
        in_queue=names.QUEUE_LABEL in job["metadata"]["labels"],
        suspended=bool(spec.get("suspend")) and not finished,
        managed_by=None if spec.get("managedBy") == _OWN_CONTROLLER else spec.get("managedBy"),
    )


def _indexes(ranges: str) -> frozenset[int]:
    """Parse a Job's list of indexes, such as "1,3-5"."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    return frozenset(index for bound in bounds for index in range(int(bound[0]), int(bound[-1]) + 1))
