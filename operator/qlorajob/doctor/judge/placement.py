"""Judges whether a job's pods fit on the nodes that they select and tolerate."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from qlorajob.doctor.judge import amounts, gpus, selectors
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Listing, Object, Refusal, counted, some_of

NODES, ROOM = Check("nodes"), Check("room")
_MORE_NODES = "Add nodes, or lower spec.distributed.pods."


@dataclass(frozen=True)
class Demand:
    """What a job asks of the nodes."""

    pod: Object
    pods: int
    min_pods: int
    gpu_resource: str
    volume_selectors: Mapping[str, Object] = field(default_factory=dict)
    """The nodes that can reach each claim's volume, by the claim's name."""
    is_queued: bool = False

    @property
    def requests(self) -> Counter[str]:
        return amounts.of_pod(self.pod["spec"]) + Counter(pods=amounts.ONE)


@dataclass(frozen=True)
class Hindrance:
    """Why a node cannot take a pod."""

    words: str
    fix: str
    is_taint: bool = False


def autoscaler(status: Answer, node_pools: Listing) -> str | Refusal | None:
    """Name what can add nodes, from Cluster Autoscaler's status ConfigMap and Karpenter's NodePools."""
    if not isinstance(status, Refusal):
        return "Cluster Autoscaler"
    if node_pools:  # pools that the user may not list count too
        return "Karpenter"
    return None if status.is_missing else status


def suitable(nodes: Sequence[Object], demand: Demand) -> list[Object]:
    """Return the nodes that could take one of the pods if nothing else ran there."""
    return [node for node in nodes if not _hindrance(node, demand)]


def fit(nodes: Sequence[Object], demand: Demand, scaler: str | Refusal | None) -> CheckResult:
    """Judge whether the pods would fit if the nodes were empty."""
    usable = suitable(nodes, demand)
    fitting, wanted = _fitting(usable, demand, {}), _described(demand)
    if fitting >= demand.pods:
        where = some_of(node["metadata"]["name"] for node in usable)
        return NODES.passed(f"The job's {wanted} can be placed on {counted(len(usable), 'node')}: {where}.")
    hindered = defaultdict(list)
    for node in nodes:
        if hindrance := _hindrance(node, demand):
            hindered[hindrance].append(node["metadata"]["name"])
    reasons = [f"{some_of(names)}: {each.words}" for each, names in hindered.items()]
    if fitting:
        message = f"Only {fitting} of the job's {wanted} can be placed"
    else:
        message = f"The job's {wanted} cannot be placed"
    message += f" ({'; '.join(reasons)})." if reasons else "." if nodes else ", as the cluster has no nodes."
    fix = " ".join(_fixes(list(hindered), usable, demand))
    if fitting >= demand.min_pods:
        return NODES.warning(f"{message} That is enough for minPods, so the job would go on with fewer pods.", fix)
    tainted = [node for node in nodes if (hindrance := _hindrance(node, demand)) and hindrance.is_taint]
    if demand.is_queued and tainted and _fitting(usable + tainted, demand, {}) >= demand.min_pods:
        return NODES.warning(f"{message} Kueue's ResourceFlavor may add the tolerations.", f"If it does not: {fix}")
    if scaler is None:
        return NODES.failed(message, fix)
    hope = (
        f"{scaler} may add nodes." if isinstance(scaler, str) else "Whether an autoscaler would add nodes is unknown."
    )
    return NODES.warning(f"{message} {hope}", f"Make sure that a node pool can grow to hold the job. Otherwise: {fix}")


def room(usable: Sequence[Object], demand: Demand, running: Listing) -> CheckResult | None:
    """Judge whether the pods fit beside those that are on the nodes now. There is no result if they never would."""
    possible = min(demand.pods, _fitting(usable, demand, {}))
    if possible < demand.min_pods:
        return None
    if isinstance(running, Refusal):
        return ROOM.refused("list the pods of all namespaces, to see what is free now", running)
    taken = defaultdict[str, Counter[str]](Counter)
    for pod in running:
        taken[pod["spec"].get("nodeName")] += amounts.of_pod(pod["spec"]) + Counter(pods=amounts.ONE)
    fitting = _fitting(usable, demand, taken)
    if fitting >= possible:
        return ROOM.passed(f"There is room for {counted(possible, 'pod')} now.")
    effect = (
        "go on with fewer pods" if fitting >= demand.min_pods else "wait, unless it preempts them or nodes are added"
    )
    message = f"Other pods leave room for {fitting} of {counted(demand.pods, 'pod')} now, so the job would {effect}."
    return ROOM.warning(message, "Wait for other work to end, or raise spec.failurePolicy.startTimeoutSeconds.")


def scheduler(pod: Object) -> CheckResult | None:
    """Say that another scheduler is not checked. Kubernetes keeps no list of those that run."""
    if (name := pod["spec"].get("schedulerName", "default-scheduler")) == "default-scheduler":
        return None
    return NODES.not_checked(f"Nothing shows whether the scheduler {name} runs.", "Try it with --network.")


def _described(demand: Demand) -> str:
    pods, each = (f"{demand.pods} pods", " each") if demand.pods > 1 else ("pod", "")
    count = demand.requests[demand.gpu_resource] // amounts.ONE
    return f"{pods} with {count} {demand.gpu_resource}{each}" if count else pods


def _fixes(hindrances: Sequence[Hindrance], usable: Sequence[Object], demand: Demand) -> Iterator[str]:
    # Nearly every cluster has nodes without GPUs, which need no fix while others have some.
    telling = [each for each in hindrances if each != _without_gpus(demand.gpu_resource)]
    yield from dict.fromkeys(each.fix for each in (telling if telling or usable else hindrances))
    if usable or not hindrances:
        yield _MORE_NODES


def _without_gpus(resource: str) -> Hindrance:
    fix = "Add nodes with GPUs and NVIDIA's device plugin, or set spec.distributed.gpusPerPod to 0 to train on the CPU."
    return Hindrance(f"no {resource}", fix)


def _hindrance(node: Object, demand: Demand) -> Hindrance | None:
    """Return the first thing that keeps the pod off a node. Taints come last, so that nothing hides behind one."""
    spec, labels, status = demand.pod["spec"], node["metadata"].get("labels", {}), node.get("status", {})
    allocatable, requests, gpu = amounts.parsed(status.get("allocatable", {})), demand.requests, demand.gpu_resource
    if requests[gpu] and not allocatable[gpu]:
        if others := [name for name in +allocatable if "gpu" in name or name.startswith("nvidia.com/mig-")]:
            fix = "Set the chart's jobDefaults.gpuResourceName to the resource that the nodes have."
            return Hindrance(f"{some_of(others)} in place of {gpu}", fix)
        if gpus.is_labelled(node):
            return Hindrance(
                f"labelled as having a GPU, but no {gpu}", "Install or repair the driver and the device plugin."
            )
        return _without_gpus(gpu)
    if lacking := [f"{key}={value}" for key, value in spec.get("nodeSelector", {}).items() if labels.get(key) != value]:
        return Hindrance(f"no label {', '.join(lacking)}", "Correct spec.pod.nodeSelector, or label the nodes.")
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(selectors.REQUIRED)
    if required and not selectors.selects_node(required, node):
        return Hindrance("outside the node affinity", "Correct spec.pod.affinity.")
    for claim, selector in demand.volume_selectors.items():
        if not selectors.selects_node(selector, node):
            return Hindrance(f"cannot reach the claim {claim}", "Use a claim whose volume is in the nodes' zone.")
    if short := [name for name in requests if requests[name] > allocatable[name]]:
        words = (
            f"{amounts.shown(name, allocatable[name])} {name} where a pod needs {amounts.shown(name, requests[name])}"
            for name in short
        )
        lower = "spec.distributed.gpusPerPod, and use more pods" if gpu in short else "spec.pod.resources"
        return Hindrance(", ".join(words), f"Lower {lower}.")
    if node.get("spec", {}).get("unschedulable"):
        return Hindrance("cordoned", "Uncordon the nodes.")
    if not any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ())):
        return Hindrance("not ready", "See `kubectl describe node` for why a node is not ready.")
    if taints := selectors.untolerated(node, spec.get("tolerations", ())):
        listed = ", ".join(f"{each['key']}={each.get('value', '')}:{each['effect']}" for each in taints)
        entries = ", ".join(f"{{key: {each['key']}, operator: Exists}}" for each in taints)
        return Hindrance(f"the taint {listed}", f"Add {entries} to spec.pod.tolerations.", is_taint=True)
    return None


def _fitting(nodes: Sequence[Object], demand: Demand, taken: Mapping[str, Counter[str]]) -> int:
    """Count the pods that fit on these nodes, within the job's affinity to its own pods."""
    together, apart = (selectors.own_topologies(demand.pod, kind) for kind in ("podAffinity", "podAntiAffinity"))
    domains, occupied, requests = Counter[tuple[str, ...]](), set[tuple[str, str]](), demand.requests
    for node in nodes:
        labels = node["metadata"].get("labels", {})
        free = amounts.parsed(node["status"]["allocatable"]) - taken.get(node["metadata"]["name"], Counter())
        count = min(free[name] // amount for name, amount in requests.items())
        places = {(key, labels[key]) for key in apart if key in labels}
        if count and not places & occupied and all(key in labels for key in together):
            occupied |= places
            domains[tuple(labels[key] for key in together)] += 1 if places else count
    return max(domains.values(), default=0)
