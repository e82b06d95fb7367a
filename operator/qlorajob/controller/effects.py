"""Carries out a decision's actions in the cluster. Each of them can safely be repeated."""

import hashlib
import logging
from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus
from typing import Any

from qlorajob.api import names
from qlorajob.controller.kube import ApiError, Kube, Object
from qlorajob.controller.resources import kind_of, path_of
from qlorajob.lifecycle.events import Event
from qlorajob.lifecycle.model import (
    AbortPod,
    DeleteAttempt,
    DeletePod,
    ExpirePod,
    ReleaseRoom,
    StopCreatingPods,
    StopPod,
    TeardownAction,
)

logger = logging.getLogger(__name__)

_EVENT_MESSAGE_LENGTH = 1024


class CreationRefused(Exception):
    """The cluster refuses to create an object, because of a quota, a policy or a name that is taken."""


async def create_all(kube: Kube, objects: list[Object]) -> None:
    """Create the objects, and skip those that the same job has already created."""
    for item in objects:
        kind, metadata = item["kind"], item["metadata"]
        try:
            await kube.request("POST", path_of(kind_of(item), metadata["namespace"]), item)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and kind == "PodGroup":
                raise CreationRefused(
                    f"the cluster has no PodGroup of {item['apiVersion']} for the scheduler"
                ) from error
            if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise CreationRefused(error.message) from error
            if error.status != HTTPStatus.CONFLICT:
                raise
            existing = await kube.get(kind_of(item), metadata["namespace"], metadata["name"])
            if existing["metadata"].get("labels", {}).get(names.UID_LABEL) != metadata["labels"][names.UID_LABEL]:
                raise CreationRefused(f"the {kind} {metadata['name']} exists and belongs to something else") from error


async def label_nodes(kube: Kube, job_uid: str, nodes: list[str]) -> None:
    """Put the label on nodes that keeps a job's pods off them."""
    for node in nodes:
        await kube.patch("Node", "", node, {"metadata": {"labels": {names.avoided_node_label(job_uid): "true"}}})


async def tear_down(kube: Kube, job: Mapping[str, Any], action: TeardownAction, now: datetime) -> None:
    """Carry out an action that stops or deletes a part of an attempt."""
    namespace = job["metadata"]["namespace"]
    match action:
        case AbortPod(pod):
            annotations = {names.ABORT_ANNOTATION: now.isoformat()}
            await kube.patch("Pod", namespace, pod.name, {"metadata": {"annotations": annotations}})
        case ExpirePod(pod) | StopPod(pod):
            await kube.patch("Pod", namespace, pod.name, {"spec": {"activeDeadlineSeconds": 1}})
        case DeletePod(pod):
            await kube.delete("Pod", namespace, pod.name, pod.uid)
        case StopCreatingPods(attempt):
            name = names.attempt_name(job["metadata"]["name"], attempt)
            await kube.patch("Job", namespace, name, {"spec": {"parallelism": 0}})
        case DeleteAttempt(attempt):
            # The Job goes last, because this action is repeated for as long as the Job exists.
            for kind in ("ConfigMap", "Service", *names.POD_GROUP_VERSIONS.values(), "Job"):
                await _delete_own(kube, job, kind, names.attempt_name(job["metadata"]["name"], attempt))
        case ReleaseRoom():
            await _delete_own(kube, job, "Job", names.attempt_name(job["metadata"]["name"], names.PLACEHOLDERS))


async def _delete_own(kube: Kube, job: Mapping[str, Any], kind: str, name: str) -> None:
    """Delete an object if it exists and belongs to this job."""
    try:
        metadata = (await kube.get(kind, job["metadata"]["namespace"], name))["metadata"]
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    else:
        if metadata.get("labels", {}).get(names.UID_LABEL) == job["metadata"]["uid"]:
            await kube.delete(kind, metadata["namespace"], name, metadata["uid"])


async def record_event(kube: Kube, job: Mapping[str, Any], event: Event, now: datetime) -> None:
    """Log an event and record it on the job. If the cluster refuses it, only a warning is logged."""
    metadata = job["metadata"]
    logger.info("%s/%s: %s: %s", metadata["namespace"], metadata["name"], event.reason, event.message)
    # The name is a hash of the content, so an obstacle that comes and goes is recorded once for each attempt.
    identity = f"{metadata['uid']} {job['status'].get('attempt')} {event.reason}{event.topic} {job['status']['phase']}"
    subject = {"apiVersion": names.API_VERSION, "kind": names.KIND}
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{metadata['name']}.{hashlib.sha256(identity.encode()).hexdigest()[:16]}",
            "namespace": metadata["namespace"],
        },
        "involvedObject": subject | {key: metadata[key] for key in ("name", "namespace", "uid")},
        "type": "Warning" if event.is_warning else "Normal",
        "reason": event.reason,
        "message": event.message[:_EVENT_MESSAGE_LENGTH],
        "source": {"component": "qlorajob"},
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
        "count": 1,
    }
    try:
        await kube.create(body)
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            logger.warning("Cannot record the event: %s", error)
