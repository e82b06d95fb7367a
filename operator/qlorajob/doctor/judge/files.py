"""Judges what the pod that tries a claim's files has reported, or why it could not start."""

import json
from collections.abc import Iterator, Sequence

from qlorajob.api import names
from qlorajob.doctor.judge.claims import ClaimUse, is_bound
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Object, Refusal, sentence

FILES = Check("files")
_DISPENSABLE = ("overwrite", "rename", "chmod")
_EXCLUSIVE = "create exclusively"
_LITTLE_SPACE = 2**30
_HOPELESS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_MOUNT_ERRORS = ("FailedMount", "FailedAttachVolume")


def not_tried(use: ClaimUse, reason: str, fix: str) -> CheckResult:
    return FILES.not_checked(f"The files of the claim {use.name} were not tried, as {reason}.", fix)


def left_alone(use: ClaimUse, claim: Answer, start_pods: bool, has_image: bool) -> CheckResult | None:
    """Say why no pod is started for a claim, if there is a reason."""
    if isinstance(claim, Refusal):
        reason = "it does not exist" if claim.is_missing else "it could not be read"
        return not_tried(use, reason, "See the check of the claim.")
    if not is_bound(claim):
        # As its first consumer, a pod without GPUs could tie the volume to a zone that has none.
        return not_tried(use, "it is not bound", "Run this command again once it is.")
    if not start_pods:
        return not_tried(use, "no pod may be started", "Run this command without --no-pods.")
    if not has_image:
        return not_tried(use, "the chart's images are unknown", "Pass --defaults, or set spec.pod.image.")
    return None


def is_settled(pod: Object) -> bool:
    """Tell whether waiting is of no more use. The pod's phase cannot tell, as an injected sidecar may never exit."""
    state = _state(pod)
    hopeless = state.get("waiting", {}).get("reason") in _HOPELESS
    return hopeless or "terminated" in state or pod["status"].get("phase") == "Failed"


def _state(pod: Object) -> Object:
    statuses = pod["status"].get("containerStatuses", ())
    return next((each["state"] for each in statuses if each["name"] == names.CONTAINER), {})


def trial(use: ClaimUse, pod: Object, warnings: Sequence[Object], seconds: int) -> Iterator[CheckResult]:
    """Judge the pod as it was last seen, with the warning events about it."""
    state = _state(pod)
    ended, waiting = state.get("terminated"), state.get("waiting", {})
    mounting = [event["message"] for event in warnings if event["reason"] in _MOUNT_ERRORS]
    if ended and ended["exitCode"] == 0 and ended.get("message"):
        yield from _report(use, json.loads(ended["message"]))
    elif waiting.get("reason") in _HOPELESS:
        message = (
            f"A pod with the job's image and user cannot start: {sentence(waiting.get('message', waiting['reason']))}"
        )
        yield FILES.failed(message, "Correct the chart's image and imagePullSecrets, or spec.pod.securityContext.")
    elif mounting and not ended and "running" not in state:
        fix = "Check the volume, its CSI driver, and whether a pod on another node holds it."
        yield FILES.failed(f"A pod cannot mount the claim {use.name}: {sentence(mounting[-1])}", fix)
    elif is_settled(pod):
        said = ended or pod["status"]
        reason = sentence(said.get("message") or said.get("reason", "it gave no reason"))
        yield not_tried(use, f"the pod failed: {reason[:-1]}", "Run this command again.")
    else:
        last = f": {sentence(warnings[-1]['message'])[:-1]}" if warnings else ""
        yield not_tried(use, f"the pod did not finish in {seconds} s{last}", "Allow it more time with --timeout.")


def _report(use: ClaimUse, report: Object) -> Iterator[CheckResult]:
    user = f"user {report['user']}"
    rights = "Give that user access to the folder, or set spec.pod.securityContext to its owner."
    for path, error in zip(use.read, report["read"], strict=True):
        place = f"pvc://{use.name}/{path}"
        if error is None:
            yield FILES.passed(f"{user.capitalize()} can read {place}.")
        else:
            fix = "Copy it there, or correct the URI." if error.startswith("No such file") else rights
            yield FILES.failed(f"{user.capitalize()} cannot read {place}: {sentence(error)}", fix)
    for path, errors in zip([*use.written, *use.mounted], report["write"], strict=True):
        yield _operations(f"In pvc://{use.name}/{path}, {user}", errors, path in use.written, rights)
        if path in use.caches and errors.get("rename"):
            message = f"The model cache pvc://{use.name}/{path} cannot rename, which a download does to finish a file."
            yield FILES.warning(message, "Put spec.model.cache on another claim, or leave it unset.")
    if not (use.read or use.written or use.mounted):
        yield FILES.passed(f"A pod can mount the claim {use.name}.")
    if use.written and report["freeBytes"] is not None and report["freeBytes"] < _LITTLE_SPACE:
        message = f"The claim {use.name} has only {report['freeBytes'] // 2**20} MiB free."
        yield FILES.warning(message, "Enlarge it, or delete old outputs.")


def _operations(subject: str, errors: dict[str, str | None], is_needed: bool, rights: str) -> CheckResult:
    failing = {name: error for name, error in errors.items() if error}
    if vital := [f"{name} ({error})" for name, error in failing.items() if name not in (*_DISPENSABLE, _EXCLUSIVE)]:
        message = f"{subject} cannot {', '.join(vital)}."
        fix = rights if "create" in failing else "Mount the volume with options that allow it: see docs/storage.md."
        if is_needed:
            return FILES.failed(message, fix)
        return FILES.warning(message, f"{fix} If the job only reads there, set readOnly on its mount.")
    if _EXCLUSIVE in failing:
        message = f"{subject} cannot {_EXCLUSIVE} ({failing[_EXCLUSIVE]}), so two attempts could write at once."
        return FILES.warning(message, "Use a bucket's own URI, or another kind of volume.")
    working = ", ".join(name for name in errors if name not in failing)
    without = f" It cannot {' or '.join(failing)}, which the built-in trainer does without." if failing else ""
    return FILES.passed(f"{subject} can {working}.{without}")
