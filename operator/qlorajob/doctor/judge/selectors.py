"""Evaluates selectors, affinities and tolerations as Kubernetes does."""

import re
from collections.abc import Mapping, Sequence

from qlorajob.doctor.judge.results import Object

HOST_LABEL = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def holds(requirement: Object, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values", [])
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    if len(values) != 1 or not all(re.fullmatch(r"[-+]?[0-9]+", text) for text in (value or "", *values)):
        return False
    difference = int(value or 0) - int(values[0])
    return difference > 0 if requirement["operator"] == "Gt" else difference < 0


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    """Tell whether a label selector matches."""
    equal = selector.get("matchLabels", {}).items() <= labels.items()
    return equal and all(holds(each, labels) for each in selector.get("matchExpressions", ()))


def selects_node(selector: Object, node: Object) -> bool:
    """Tell whether any term of a node selector matches. An empty term matches nothing."""
    labels, fields = node["metadata"].get("labels", {}), {"metadata.name": node["metadata"]["name"]}
    return any(
        (term.get("matchExpressions") or term.get("matchFields"))
        and all(holds(each, labels) for each in term.get("matchExpressions", ()))
        and all(holds(each, fields) for each in term.get("matchFields", ()))
        for term in selector["nodeSelectorTerms"]
    )


def untolerated(node: Object, tolerations: Sequence[Object]) -> list[Object]:
    """Return the node's taints that keep a pod with these tolerations off it."""
    taints = (taint for taint in node.get("spec", {}).get("taints", ()) if taint["effect"] != "PreferNoSchedule")
    return [taint for taint in taints if not any(_tolerates(each, taint) for each in tolerations)]


def _tolerates(toleration: Object, taint: Object) -> bool:
    if any(toleration.get(field) not in (None, "", taint[field]) for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")


def own_topologies(pod: Object, kind: str) -> list[str]:
    """Return the topology keys by which a job's pods must be together (podAffinity) or apart (podAntiAffinity)."""
    terms = pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ())
    return [term["topologyKey"] for term in terms if selects(term.get("labelSelector", {}), pod["metadata"]["labels"])]
