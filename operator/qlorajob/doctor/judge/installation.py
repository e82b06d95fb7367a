"""Judges the CRD, the operator and the chart's defaults."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from qlorajob.api import manifest, names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Object, Refusal, counted, sentence, some_of

CRD, OPERATOR, LEADER, DEFAULTS = Check("crd"), Check("operator"), Check("leader"), Check("defaults")
OPERATOR_LABEL = "app.kubernetes.io/name=qlorajob"
_INSTALL = "Install the chart, as docs/getting-started.md describes."


def definition(discovery: Answer, dry_run: Answer, job_name: str) -> CheckResult:
    """Judge the CRD by the API group's discovery document and by a strict dry run of the job."""
    if isinstance(discovery, Refusal):
        if discovery.is_missing:
            return CRD.failed(f"The cluster does not know {names.API_VERSION}, so the CRD is not installed.", _INSTALL)
        return CRD.refused("ask which APIs the cluster has", discovery)
    if not isinstance(dry_run, Refusal):
        return CRD.passed("The CRD is installed, and knows the job's fields.")
    if dry_run.says_nothing:
        return CRD.refused("try whether the installed CRD knows the job's fields", dry_run)
    if dry_run.status == 409:
        fix = "Give the job a new name, unless you mean to change that one."
        return CRD.warning(f"The CRD knows the job's fields, but a job called {job_name} exists already.", fix)
    if unknown := re.findall(r'unknown field "([^"]+)"', dry_run.message):
        fix = "Upgrade the chart to this command's release. With crd.install: false, apply crds/ too."
        return CRD.failed(f"The installed CRD does not know {', '.join(unknown)}.", fix)
    fix = "Change what the message names. If `qlorajob validate` accepts that, upgrade the chart."
    return CRD.failed(f"The cluster refuses the job: {sentence(dry_run.message)}", fix)


@dataclass(frozen=True)
class Installation:
    """What the operator's Deployment says about it."""

    namespace: str
    name: str
    available: int
    served_namespaces: Sequence[str]
    """It is empty if the operator serves all of them."""
    lease: tuple[str, str] | None
    config_map: str | None

    @classmethod
    def of(cls, deployment: Object) -> "Installation":
        metadata, pod = deployment["metadata"], deployment["spec"]["template"]["spec"]
        words = " ".join(word for container in pod["containers"] for word in container.get("args", ()))
        lease = re.search(r"--lease[= ](\S+)/(\S+)", words.replace("$(POD_NAMESPACE)", metadata["namespace"]))
        volume: Object = next((each for each in pod.get("volumes", ()) if each["name"] == "defaults"), {})
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            available=deployment.get("status", {}).get("availableReplicas", 0),
            served_namespaces=re.findall(r"(?<!\S)(?:--namespace|-n)[= ](\S+)", words),
            lease=(lease[1], lease[2]) if lease else None,
            config_map=volume.get("configMap", {}).get("name"),
        )

    def serves(self, namespace: str) -> bool:
        return not self.served_namespaces or namespace in self.served_namespaces

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def not_found(searched: str | None, was_named: bool) -> CheckResult:
    """Report that there is no operator in the namespace `searched`, or anywhere if that is None."""
    if searched is None:
        return OPERATOR.failed(f"No Deployment in the cluster has the label {OPERATOR_LABEL}.", _INSTALL)
    message, fix = f"There is no operator in the namespace {searched}", "Name its namespace with --operator-namespace."
    if was_named:
        return OPERATOR.failed(f"{message}.", f"{fix} If there is none, install the chart.")
    return OPERATOR.not_checked(f"{message}, and you may not look in all the others.", fix)


def operator(installations: Sequence[Installation], namespace: str) -> CheckResult:
    """Judge whether exactly one of the operators serves the namespace, and whether it runs."""
    serving = [each for each in installations if each.serves(namespace)]
    if not serving:
        served = some_of({name for each in installations for name in each.served_namespaces})
        fix = f"Add {namespace} to the chart's watchNamespaces, or use a namespace that is served."
        return OPERATOR.failed(f"The operator serves only {served}, and would ignore a job in {namespace}.", fix)
    if len(serving) > 1:
        message = f"Several operators serve {namespace}, and would undo each other's work: "
        return OPERATOR.failed(f"{message}{some_of(map(str, serving))}.", "Give each its own watchNamespaces.")
    (found,) = serving
    if not found.available:
        fix = f"See why with `kubectl describe deployment,pods -n {found.namespace} -l {OPERATOR_LABEL}`."
        return OPERATOR.failed(f"The operator {found} has no replica that is available.", fix)
    return OPERATOR.passed(f"The operator {found} runs {counted(found.available, 'replica')}, and serves {namespace}.")


def is_renewed(before: Answer, after: Answer) -> bool:
    """Tell whether a leader is at work. The Lease is compared with itself, as this machine's clock may be wrong."""
    if isinstance(after, Refusal) or not after["spec"].get("holderIdentity"):
        return False
    return isinstance(before, Refusal) or before["spec"].get("renewTime") != after["spec"].get("renewTime")


def leader(found: Installation, before: Answer, after: Answer) -> CheckResult:
    """Judge two readings of the Lease, between which a leader would have renewed it."""
    if isinstance(after, Refusal) and not after.is_missing:
        return LEADER.refused("read the operator's Lease", after)
    holder = None if isinstance(after, Refusal) else after["spec"].get("holderIdentity")
    if is_renewed(before, after):
        return LEADER.passed(f"The replica {holder} holds the Lease, and renews it.")
    state = f"{holder} has stopped renewing the Lease" if holder else "No replica holds the Lease"
    fix = f"Read `kubectl logs -n {found.namespace} deployment/{found.name}`."
    return LEADER.failed(f"{state}, so nothing starts jobs.", fix)


def defaults(found: Installation | None, config_map: Answer | None) -> tuple[CheckResult, ClusterDefaults | None]:
    """Return the chart's defaults, if the operator's ConfigMap could be read."""
    assumed = "The other checks assume the built-in ones."
    fix = "Have an administrator save `defaults.yaml` from the operator's ConfigMap, and pass it with --defaults."
    if found is None or config_map is None or isinstance(config_map, Refusal):
        return DEFAULTS.not_checked(f"The chart's defaults could not be read. {assumed}", fix), None
    place = f"the ConfigMap {found.namespace}/{found.config_map}"
    try:
        (written,) = manifest.parse(config_map["data"]["defaults.yaml"])
        return DEFAULTS.passed(f"The chart's defaults come from {place}."), ClusterDefaults.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (KeyError, ValueError):
        problem = "defaults.yaml is missing, or is not one YAML object"
    fix = "Install the release of this command that the chart has."
    return DEFAULTS.not_checked(f"This command cannot read {place} ({problem}). {assumed}", fix), None
