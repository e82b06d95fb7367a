"""Judges whether the user may run and follow a job."""

from collections.abc import Mapping
from dataclasses import dataclass

from qlorajob.api import names
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Object, Refusal

RIGHTS = Check("rights")


@dataclass(frozen=True)
class Right:
    """A permission in the job's namespace, and what the user needs it for."""

    verb: str
    group: str
    resource: str
    needed_for: str
    is_essential: bool = False

    def review(self, namespace: str) -> Object:
        """Return the object that asks the API server whether the user has this right."""
        resource, _, part = self.resource.partition("/")
        asked = {"namespace": namespace, "verb": self.verb, "group": self.group, "resource": resource}
        return {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": asked | {"subresource": part}},
        }


NEEDED = (
    Right("create", names.GROUP, names.PLURAL, "any job", is_essential=True),
    Right("patch", names.GROUP, names.PLURAL, "submit, suspend and resume"),
    Right("get", names.GROUP, names.PLURAL, "watch and explain"),
    Right("delete", names.GROUP, names.PLURAL, "removing a job"),
    Right("list", "", "pods", "logs"),
    Right("get", "", "pods/log", "logs"),
)


def rights(reviews: Mapping[Right, Answer], namespace: str) -> CheckResult:
    lacking = []
    for right, review in reviews.items():
        if isinstance(review, Refusal):
            return RIGHTS.refused("ask for your rights", review)
        if not review["status"]["allowed"]:
            lacking.append(right)
    if not lacking:
        return RIGHTS.passed(f"You may create, follow and delete jobs in {namespace}, and read their logs.")
    listed = ", ".join(f"{right.verb} {right.resource} (for {right.needed_for})" for right in lacking)
    report = RIGHTS.failed if any(right.is_essential for right in lacking) else RIGHTS.warning
    fix = f"Ask for the role edit in {namespace}. It covers QLoraJobs unless the chart's rbac.aggregate is false."
    return report(f"In {namespace} you may not {listed}.", fix)
