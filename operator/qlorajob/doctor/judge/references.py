"""Finds the objects that a job's pod names, and judges whether they exist."""

from collections.abc import Iterator
from dataclasses import dataclass

from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Object, Refusal

REFERENCES = Check("references")
CLUSTER_WIDE = ("PriorityClass", "RuntimeClass")


@dataclass(frozen=True)
class NamedObject:
    """An object that the pod needs."""

    kind: str
    name: str
    only_pulls: bool = False
    """Whether it is an image pull Secret, which a pod can start without."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def named_by(pod: Object) -> list[NamedObject]:
    """Return what a pod's spec names, apart from its volumes' claims and what it marks as optional."""
    needed = [NamedObject(kind, name) for kind, name in dict.fromkeys(_named(pod)) if name]
    pulling = (secret["name"] for secret in pod.get("imagePullSecrets", ()))
    return needed + [NamedObject("Secret", name, True) for name in pulling if NamedObject("Secret", name) not in needed]


def _named(pod: Object) -> Iterator[tuple[str, str | None]]:
    sources = list(pod.get("volumes", ()))
    for container in pod["containers"]:
        sources += [*container.get("envFrom", ()), *(each.get("valueFrom", {}) for each in container.get("env", ()))]
    for source in sources:
        for kind, stem in (("Secret", "secret"), ("ConfigMap", "configMap")):
            for field in (stem, f"{stem}Ref", f"{stem}KeyRef"):
                if field in source and not source[field].get("optional"):
                    yield kind, source[field].get("name") or source[field]["secretName"]
    yield "ServiceAccount", pod.get("serviceAccountName")
    yield "PriorityClass", pod.get("priorityClassName")
    yield "RuntimeClass", pod.get("runtimeClassName")
    for claim in pod.get("resourceClaims", ()):
        yield "ResourceClaimTemplate", claim.get("resourceClaimTemplateName")
        yield "ResourceClaim", claim.get("resourceClaimName")


def reference(named: NamedObject, answer: Answer, namespace: str, is_in_file: bool) -> CheckResult:
    if not isinstance(answer, Refusal):
        return REFERENCES.passed(f"The {named} exists.")
    if is_in_file and named.kind == "ConfigMap":
        return REFERENCES.passed(f"The {named} is in the manifest, and is applied with the job.")
    if not answer.is_missing:
        return REFERENCES.refused(f"read the {named}", answer)
    message = f"The {named} does not exist{'' if named.kind in CLUSTER_WIDE else f' in {namespace}'}"
    if is_in_file:
        return not_applied_yet(REFERENCES, message)
    if named.only_pulls:
        return REFERENCES.warning(
            f"{message}, so images are pulled without it.", "Create it, if the registry is private."
        )
    return REFERENCES.failed(f"{message}.", "Create it, or correct its name in the job or in the chart's values.")


def without_api(named: NamedObject, discovery: Refusal) -> CheckResult:
    if not discovery.is_missing:
        return REFERENCES.refused(f"ask whether the cluster knows the kind of the {named}", discovery)
    message = f"The job names the {named}, and the cluster does not know that kind."
    return REFERENCES.failed(message, "Remove it from the job, or use a cluster that has the feature turned on.")


def not_applied_yet(check: Check, message: str) -> CheckResult:
    fix = "Apply it with kubectl, as `qlorajob submit` takes only jobs and ConfigMaps. Then run this command again."
    return check.warning(f"{message} yet, but it is in the manifest.", fix)
