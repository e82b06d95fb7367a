"""Judges the Kueue queue that a job names."""

from collections.abc import Iterator, Mapping

from qlorajob.api import names
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Object, Refusal, sentence

QUEUE = Check("queue")
GROUP = names.KUEUE_PREFIX.rstrip("/")
_MULTIKUEUE = f"{names.KUEUE_PREFIX}multikueue"


def without_kueue(name: str, discovery: Refusal) -> CheckResult:
    if not discovery.is_missing:
        return QUEUE.refused("ask whether Kueue is installed", discovery)
    message = f"The job names the queue {name}, but Kueue is not installed, so the job would wait for ever."
    return QUEUE.failed(message, f"Install Kueue, or remove the label {names.QUEUE_LABEL}.")


def local_queue(name: str, queue: Answer, namespace: str) -> CheckResult:
    if isinstance(queue, Refusal):
        if not queue.is_missing:
            return QUEUE.refused(f"read the LocalQueue {name}", queue)
        fix = f"Name one from `kubectl get localqueues -n {namespace}` in the label {names.QUEUE_LABEL}."
        return QUEUE.failed(f"The LocalQueue {name} does not exist in {namespace}.", fix)
    active = next((each for each in queue.get("status", {}).get("conditions", ()) if each["type"] == "Active"), None)
    if active is None:
        return QUEUE.failed(f"Kueue has not looked at the LocalQueue {name}.", "Check that Kueue's controller runs.")
    if active["status"] != "True":
        message = f"The LocalQueue {name} is not active ({active['reason']}): {sentence(active['message'])}"
        return QUEUE.failed(message, f"See `kubectl describe clusterqueue {queue['spec']['clusterQueue']}`.")
    return QUEUE.passed(f"The LocalQueue {name} is active.")


def admission_check_names(cluster_queue: Object) -> list[str]:
    spec = cluster_queue["spec"]
    rules = spec.get("admissionChecksStrategy", {}).get("admissionChecks", ())
    return [*spec.get("admissionChecks", ()), *(rule["name"] for rule in rules)]  # the plain list is v1beta1's


def dispatching(name: str, cluster_queue: Answer, checks: Mapping[str, Answer]) -> Iterator[CheckResult]:
    """Judge whether the ClusterQueue sends its jobs to other clusters."""
    if isinstance(cluster_queue, Refusal):
        if not cluster_queue.is_missing:  # the LocalQueue is inactive then, and says why
            yield QUEUE.refused(f"read the ClusterQueue {name}, to see whether it uses MultiKueue", cluster_queue)
        return
    is_local = True
    for check_name, check in checks.items():
        if isinstance(check, Refusal):
            is_local = False
            yield QUEUE.refused(f"read the AdmissionCheck {check_name}, to see whether it is MultiKueue's", check)
        elif check["spec"]["controllerName"] == _MULTIKUEUE:
            is_local = False
            message = f"The ClusterQueue {name} has the MultiKueue check {check_name}, and qlorajob refuses MultiKueue."
            yield QUEUE.failed(message, "Use a queue of this cluster, or submit the job to the worker cluster.")
    if is_local:
        yield QUEUE.passed(f"The ClusterQueue {name} runs its jobs in this cluster.")
