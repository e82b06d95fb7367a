"""Renders what tells schedulers and autoscalers where a job's pods may go, and that they go together."""

from typing import Any

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults, PodGroupKind
from qlorajob.api.job import QLoraJob
from qlorajob.api.spec import Spec

# An autoscaler that packs nodes would otherwise restart a training to save a node.
NO_CONSOLIDATION = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_LONGEST_LABEL = 63


def scheduler_name(spec: Spec, defaults: ClusterDefaults) -> str | None:
    return spec.pod.scheduler_name or defaults.scheduler_name


def affinity(job: QLoraJob, defaults: ClusterDefaults) -> dict[str, Any]:
    """Return the user's affinity, with a requirement that keeps the pod off the avoided nodes."""
    wanted = job.spec.pod.affinity.to_short_wire() if job.spec.pod.affinity else {}
    if job.status.remedies and (avoided := job.status.remedies.avoided_nodes):
        # Karpenter provisions no node for a pod that names nodes, whether by field or by their host name's label.
        by_own_label = {"key": names.avoided_node_label(job.uid or ""), "operator": "DoesNotExist"}
        by_name = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": _host_names(avoided)}
        nodes = wanted.setdefault("nodeAffinity", {})
        required = nodes.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {"nodeSelectorTerms": [{}]})
        for term in required["nodeSelectorTerms"]:  # a node need match only one term
            elsewhere = by_own_label if defaults.label_avoided_nodes else by_name
            term["matchExpressions"] = [*term.get("matchExpressions", ()), elsewhere]
    return wanted


def pod_group(job: QLoraJob, metadata: dict[str, Any], defaults: ClusterDefaults) -> list[dict[str, Any]]:
    """Return the attempt's PodGroup, if its scheduler places pods all or none."""
    if not (kind := _pod_group_kind(job.spec, defaults)):
        return []
    pods, fewest = job.spec.distributed.pods, job.spec.distributed.min_pods
    spec: dict[str, Any] = {"minMember": min(pods, max(fewest or pods, job.status.fewest_pods or 1))}
    if kind == "volcano":
        own = {
            "queue": job.spec.pod.annotations.get(_VOLCANO_QUEUE),
            "priorityClassName": job.spec.pod.priority_class_name,
        }
        spec |= {name: value for name, value in own.items() if value}
    return [{"apiVersion": names.POD_GROUP_VERSIONS[kind], "kind": "PodGroup", "metadata": metadata, "spec": spec}]


def membership(spec: Spec, group: str, defaults: ClusterDefaults) -> tuple[dict[str, str], dict[str, str]]:
    """Return the labels and the annotations that make a pod a member of the PodGroup `group`."""
    match _pod_group_kind(spec, defaults):
        case "volcano":
            return {}, {"scheduling.k8s.io/group-name": group}
        case "coscheduling":
            return {"scheduling.x-k8s.io/pod-group": group}, {}
        case None:
            return {}, {}


def _pod_group_kind(spec: Spec, defaults: ClusterDefaults) -> PodGroupKind | None:
    return defaults.pod_groups.get(scheduler_name(spec, defaults) or "default-scheduler")


def _host_names(nodes: list[str]) -> list[str]:
    """Return the values that these nodes' host name label can have. On some clouds it lacks the name's domain."""
    short = (node.partition(".")[0] for node in nodes)
    # The first part of an address is no name, and other nodes share it.
    spellings = [*nodes, *(name for name in short if not name.isdecimal())]
    return list(dict.fromkeys(name[:_LONGEST_LABEL].rstrip("-.") for name in spellings))
