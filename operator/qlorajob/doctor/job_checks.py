"""Makes the requests that check what one job needs from the cluster. None of them changes anything."""

from collections.abc import Collection, Mapping, Sequence

from qlorajob.api import names
from qlorajob.api.spec import Spec
from qlorajob.doctor.inquiry import Inquiry, api_path, path
from qlorajob.doctor.judge import admission, claims, placement, queues, references, upstream
from qlorajob.doctor.judge.claims import ClaimUse
from qlorajob.doctor.judge.placement import Demand
from qlorajob.doctor.judge.references import NamedObject
from qlorajob.doctor.judge.results import Answer, Listing, Object, Refusal
from qlorajob.doctor.temporary import Reporter, poll

_BINDING_SECONDS = 20  # Kubernetes looks at an unbound claim again every 15 s
_GROUPS = {
    "PriorityClass": "scheduling.k8s.io",
    "RuntimeClass": "node.k8s.io",
    "ResourceClaim": "resource.k8s.io",
    "ResourceClaimTemplate": "resource.k8s.io",
}


async def admitted(inquiry: Inquiry, pod: Object, others: Sequence[Object], report: Reporter) -> Object:
    """Send an attempt's objects as dry runs. Return the pod with what admission adds, such as a LimitRange's values."""
    answer = await inquiry.create(pod, dry_run=True)
    report(admission.pod(answer))
    for item in others:
        discovery = await inquiry.get(api_path(item["apiVersion"]))
        is_served = not (isinstance(discovery, Refusal) and discovery.is_missing)
        dry_run = await inquiry.create(item, dry_run=True)
        if result := admission.other(item["kind"], item["apiVersion"], is_served, dry_run):
            report(result)
    return pod if isinstance(answer, Refusal) else answer


async def named_objects(
    inquiry: Inquiry, named: Sequence[NamedObject], in_file: Collection[NamedObject], report: Reporter
) -> None:
    for each in named:
        version = await inquiry.version_of(_GROUPS[each.kind]) if each.kind in _GROUPS else "v1"
        namespace = None if each.kind in references.CLUSTER_WIDE else inquiry.namespace
        if isinstance(version, Refusal):
            report(references.without_api(each, version))
        else:
            answer = await inquiry.metadata(path(version, each.kind, namespace, each.name))
            report(references.reference(each, answer, inquiry.namespace, each in in_file))


async def chain(inquiry: Inquiry, job: Object, spec: Spec, in_file: Sequence[Object], report: Reporter) -> set[str]:
    """Check the jobs that this one starts from, and return the fields that name what they have yet to write."""
    if not upstream.needs(job, []):
        return set()
    listed = await inquiry.listing(path(names.API_VERSION, names.KIND, inquiry.namespace))
    if isinstance(listed, Refusal) and not listed.is_missing:
        report(upstream.CHAIN.refused("list the namespace's jobs, to see whether this one waits for another", listed))
    # The cluster's come last, since applying a job that exists does not run it again.
    needs = upstream.needs(job, [*in_file, *([] if isinstance(listed, Refusal) else listed)])
    for need in needs:
        if result := upstream.writer_of(need, spec):
            report(result)
    return {need.field for need in needs if upstream.is_unwritten(need)}


async def claim(inquiry: Inquiry, use: ClaimUse, pod: Object, pods: int, is_in_file: bool, report: Reporter) -> Answer:
    """Check a claim's state and access modes, and return it."""
    place, storage_class = path("v1", "PersistentVolumeClaim", inquiry.namespace, use.name), None
    found = await inquiry.get(place)
    if not isinstance(found, Refusal) and not claims.is_bound(found):
        if name := found["spec"].get("storageClassName"):
            storage_class = await inquiry.get(path("storage.k8s.io/v1", "StorageClass", name=name))
        if claims.may_bind_soon(found, storage_class):
            found = await poll(lambda: inquiry.get(place), claims.is_bound, _BINDING_SECONDS)
    report(claims.state(use.name, found, storage_class, inquiry.namespace, is_in_file))
    if not isinstance(found, Refusal):
        report(claims.access(use, found, pod, pods))
    return found


async def volume_selectors(inquiry: Inquiry, bound: Mapping[str, Object], report: Reporter) -> dict[str, Object]:
    """Return the node selector of each claim whose volume has one, as a zonal disk does."""
    selectors = {}
    for name, found in bound.items():
        volume = await inquiry.get(path("v1", "PersistentVolume", name=found["spec"]["volumeName"]))
        if isinstance(volume, Refusal):
            report(claims.CLAIM.refused(f"read the volume of the claim {name}, to see which nodes reach it", volume))
        elif required := volume["spec"].get("nodeAffinity", {}).get("required"):
            selectors[name] = required
    return selectors


async def nodes(inquiry: Inquiry, demand: Demand, report: Reporter) -> list[Object]:
    """Check that the pods fit, and return the nodes that they can be placed on."""
    if result := placement.scheduler(demand.pod):
        report(result)
    listed = await inquiry.listing(path("v1", "Node"))
    if isinstance(listed, Refusal):
        report(placement.NODES.refused("list the nodes, to see their GPUs, taints and drivers", listed))
        return []
    report(placement.fit(listed, demand, await _autoscaler(inquiry)))
    if usable := placement.suitable(listed, demand):
        running = await inquiry.listing(path("v1", "Pod"), fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
        if result := placement.room(usable, demand, running):
            report(result)
    return usable


async def _autoscaler(inquiry: Inquiry) -> str | Refusal | None:
    status = await inquiry.metadata(path("v1", "ConfigMap", "kube-system", "cluster-autoscaler-status"))
    karpenter = await inquiry.version_of("karpenter.sh")
    pools: Listing = [] if isinstance(karpenter, Refusal) else await inquiry.listing(path(karpenter, "NodePool"))
    return placement.autoscaler(status, pools)


async def queue(inquiry: Inquiry, name: str, report: Reporter) -> None:
    version = await inquiry.version_of(queues.GROUP)
    if isinstance(version, Refusal):
        return report(queues.without_kueue(name, version))
    local = await inquiry.get(path(version, "LocalQueue", inquiry.namespace, name))
    report(queues.local_queue(name, local, inquiry.namespace))
    if isinstance(local, Refusal):
        return None
    shared_name = local["spec"]["clusterQueue"]
    shared = await inquiry.get(path(version, "ClusterQueue", name=shared_name))
    check_names = [] if isinstance(shared, Refusal) else queues.admission_check_names(shared)
    checks = {each: await inquiry.get(path(version, "AdmissionCheck", name=each)) for each in check_names}
    for result in queues.dispatching(shared_name, shared, checks):
        report(result)
    return None
