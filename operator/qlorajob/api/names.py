"""Defines the names and the labels by which a job's objects find each other."""

import hashlib
import re

GROUP = "qlorajob.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "QLoraJob"
PLURAL = "qlorajobs"

JOB_LABEL = f"{GROUP}/job"
UID_LABEL = f"{GROUP}/uid"
ATTEMPT_LABEL = f"{GROUP}/attempt"
SWEEP_LABEL = f"{GROUP}/sweep"
SWEPT_ANNOTATION = f"{GROUP}/swept"
SWEPT_PREFIX = f"sweep.{GROUP}/"
ABORT_ANNOTATION = f"{GROUP}/abort"
KUEUE_PREFIX = "kueue.x-k8s.io/"
QUEUE_LABEL = f"{KUEUE_PREFIX}queue-name"
CONTAINER = "trainer"
PLACEHOLDERS = "room"
"""Stands for the attempt's number in the label and the name of the pods that hold room for a job to grow into."""
POD_GROUP_VERSIONS = {"volcano": "scheduling.volcano.sh/v1beta1", "coscheduling": "scheduling.x-k8s.io/v1alpha1"}

MAX_NAME_LENGTH = 63  # the name is also a label's value
_MAX_STEM_LENGTH = 52  # leaves room for "-ATTEMPT-INDEX" in a host name


def label_safe(name: str, limit: int) -> str:
    """Return `name` if it is a DNS label within `limit`, or else a readable label that ends in its hash."""
    if len(name) <= limit and re.fullmatch(r"[a-z][-a-z0-9]*", name):
        return name
    readable = re.sub(r"[^a-z0-9]", "-", name if name[0].isalpha() else f"q{name}")
    return f"{readable[: limit - 7]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def attempt_name(job_name: str, attempt: int | str) -> str:
    """Return the name of an attempt's Job, Service and ConfigMap.

    A job may be called `llama-3.1` or `7b`, but a Service may not.
    """
    return f"{label_safe(job_name, _MAX_STEM_LENGTH)}-{attempt}"


def avoided_node_label(job_uid: str) -> str:
    """Return the key of the label on the nodes that a job avoids, where the operator may label nodes."""
    return f"avoided.{GROUP}/{job_uid}"
