"""Builds the files and the Kubernetes objects that a new attempt needs."""

import dataclasses
from collections.abc import Callable

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.api.plan import Owner
from qlorajob.api.uri import Uri
from qlorajob.lifecycle import shape
from qlorajob.planning import resolve
from qlorajob.render import launch, objects, pod


def config_files(job: QLoraJob, attempt: int, site: launch.Site, volume_folder: Callable[[Uri], str]) -> dict[str, str]:
    """Return the files that an attempt's pods read, by name, with the remedies so far applied."""
    job = _in_force(job)
    located = resolve.locations(job.spec, volume_folder)
    plan = resolve.plan(job.spec, located, Owner(name=job.name, uid=job.uid or "", attempt=attempt))
    if plan and job.status.remedies:
        layers, tokens = job.status.remedies.uncheckpointed_layers, job.status.remedies.micro_batch_tokens
        plan = plan.model_copy(update={"most_uncheckpointed_layers": layers, "micro_batch_tokens": tokens})
    rotation = (job.status.remedies and job.status.remedies.gpu_rotation) or 0
    return launch.files(job.spec, plan, resolve.deepspeed_config(job.spec.distributed), located, site, rotation)


def cluster_objects(job: QLoraJob, attempt: int, defaults: ClusterDefaults) -> list[pod.Object]:
    """Return an attempt's objects, with the images that the first attempt pinned."""
    files = config_files(job, attempt, objects.site(_in_force(job), attempt), pod.volume_folder)
    return objects.attempt_objects(_in_force(job), attempt, files, _with_pinned_images(job, defaults))


def placeholders(job: QLoraJob, count: int, defaults: ClusterDefaults) -> pod.Object:
    """Return the Job that holds room for `count` more pods like the last attempt's."""
    return objects.placeholders(_in_force(job), job.status.attempt or 1, count, _with_pinned_images(job, defaults))


def _with_pinned_images(job: QLoraJob, defaults: ClusterDefaults) -> ClusterDefaults:
    if not (pinned := job.status.images):
        return defaults
    return defaults.model_copy(update={"trainer_image": pinned.trainer, "supervisor_image": pinned.supervisor})


def _in_force(job: QLoraJob) -> QLoraJob:
    return dataclasses.replace(job, spec=shape.in_force(job.spec, job.status))
