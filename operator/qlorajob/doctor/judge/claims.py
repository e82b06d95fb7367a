"""Finds what a job does with each PersistentVolumeClaim, and judges the claim's state and access modes."""

from collections.abc import Container
from dataclasses import dataclass, field

from qlorajob.api.spec import Spec
from qlorajob.doctor.judge import references, selectors
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Object, Refusal, counted

CLAIM = Check("claim")
_WRITTEN_FIELDS = ("output.uri", "model.cache")


@dataclass(frozen=True)
class ClaimUse:
    """The paths that a job uses in one claim, relative to its root."""

    name: str
    read: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    mounted: list[str] = field(default_factory=list)
    """The folders that `spec.pod.volumeMounts` mounts writable. The job may never write to them."""
    caches: list[str] = field(default_factory=list)
    """Those of the written paths that a model is downloaded to."""


def uses(spec: Spec, unwritten: Container[str] = ()) -> list[ClaimUse]:
    """Return the job's use of each claim. The fields in `unwritten` name what another job has yet to write."""
    found: dict[str, ClaimUse] = {}
    for path, uri in spec.uris().items():
        if uri.scheme == "pvc":
            use = found.setdefault(uri.name, ClaimUse(uri.name))
            if path not in unwritten:
                (use.written if path in _WRITTEN_FIELDS else use.read).append(uri.path.strip("/"))
            if path == "model.cache":
                use.caches.append(uri.path.strip("/"))
    for volume in spec.pod.volumes:
        if claim := volume.persistent_volume_claim:
            use = found.setdefault(claim.claim_name, ClaimUse(claim.claim_name))
            for mount in spec.pod.volume_mounts:
                if mount.name == volume.name and not (claim.read_only or mount.read_only):
                    use.mounted.append(mount.sub_path or "")
    return list(found.values())


def is_bound(claim: Answer) -> bool:
    return not isinstance(claim, Refusal) and claim["status"].get("phase") == "Bound"


def may_bind_soon(claim: Object, storage_class: Answer | None) -> bool:
    """Tell whether an unbound claim gets its volume without a pod, so that it may only be too new."""
    at_once = isinstance(storage_class, dict) and storage_class.get("volumeBindingMode") == "Immediate"
    return claim["status"].get("phase") == "Pending" and (at_once or "volumeName" in claim["spec"])


def state(name: str, claim: Answer, storage_class: Answer | None, namespace: str, is_in_file: bool) -> CheckResult:
    """Judge whether a pod could mount the claim. `storage_class` is that of a claim which is not bound."""
    if isinstance(claim, Refusal):
        if not claim.is_missing:
            return CLAIM.refused(f"read the claim {name}", claim)
        message = f"The claim {name} does not exist in {namespace}"
        if is_in_file:
            return references.not_applied_yet(CLAIM, message)
        return CLAIM.failed(f"{message}.", "Create the PersistentVolumeClaim, or correct its name in the job.")
    if claim["metadata"].get("deletionTimestamp"):
        return CLAIM.failed(f"The claim {name} is being deleted.", "Use another claim.")
    if claim["spec"].get("volumeMode") == "Block":
        return CLAIM.failed(f"The claim {name} is a block device.", "Use a claim with volumeMode: Filesystem.")
    if is_bound(claim):
        return CLAIM.passed(f"The claim {name} is bound.")
    fix, class_name = f"See `kubectl describe pvc -n {namespace} {name}`.", claim["spec"].get("storageClassName")
    if claim["status"].get("phase") == "Lost":
        return CLAIM.failed(f"The claim {name} has lost its volume.", fix)
    if volume := claim["spec"].get("volumeName"):
        return CLAIM.failed(f"The claim {name} is not bound to the volume {volume}, which it names.", fix)
    if storage_class is None:
        fix = "Create a PersistentVolume for it, or create it again with a storageClassName."
        return CLAIM.failed(f"The claim {name} is not bound, and has no storage class.", fix)
    if isinstance(storage_class, Refusal):
        if not storage_class.is_missing:
            return CLAIM.refused(f"read the storage class that says why the claim {name} is not bound", storage_class)
        fix = "Create the claim again with a class from `kubectl get storageclasses`."
        return CLAIM.failed(f"The claim {name} is not bound, and its storage class {class_name} does not exist.", fix)
    if storage_class.get("volumeBindingMode") == "WaitForFirstConsumer":
        return CLAIM.passed(f"The claim {name} waits for its first consumer, and is bound when the job is placed.")
    return CLAIM.failed(f"The claim {name} is not bound, though its storage class {class_name} binds at once.", fix)


def access(use: ClaimUse, claim: Object, pod: Object, pods: int) -> CheckResult:
    """Judge the claim's access modes against what the pods do and how many they are."""
    modes = claim["status"].get("accessModes") or claim["spec"]["accessModes"]
    described = f"The claim {use.name} is {' and '.join(modes)}"
    sharing = {"ReadWriteMany"} if use.written or use.mounted else {"ReadWriteMany", "ReadOnlyMany"}
    fix = "Use a ReadWriteMany claim or a bucket, or one pod with more GPUs."
    if modes == ["ReadOnlyMany"] and use.written:
        return CLAIM.failed(f"{described}, and the job writes to it.", "Write to another claim, or to a bucket.")
    if pods == 1 or sharing.intersection(modes) or modes == ["ReadOnlyMany"]:
        return CLAIM.passed(f"{described}, which suits {counted(pods, 'pod')}.")
    if "ReadWriteOncePod" in modes:
        return CLAIM.failed(f"{described}, and the job has {pods} pods.", fix)
    if selectors.HOST_LABEL in selectors.own_topologies(pod, "podAffinity"):
        return CLAIM.passed(f"{described}, and the job's affinity keeps its {pods} pods on one node.")
    return CLAIM.failed(f"{described}, so only one node can mount it, and the job has {pods} pods.", fix)
