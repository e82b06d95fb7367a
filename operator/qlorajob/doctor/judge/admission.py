"""Judges the API server's answers to dry runs of the objects that the operator would create."""

import re

from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Refusal, sentence

NAMESPACE, ADMISSION = Check("namespace"), Check("admission")

# The fixes, by the words of the admission plugin that refused.
_FIXES = {
    "violates PodSecurity": "Remove spec.pod.ipcLock and a runAsUser of 0, or have the namespace's label "
    "pod-security.kubernetes.io/enforce set to a level that allows them.",
    "must specify": "The quota needs these values. Set them in spec.pod.resources, or add a LimitRange with defaults.",
    "exceeded quota": "Ask for less in spec.pod.resources or spec.distributed, or have the ResourceQuota raised.",
    "usage per (Container|Pod)|limit to request ratio": "Set spec.pod.resources within the namespace's LimitRange. "
    "If the message is about the init container's small amounts, the LimitRange has to be widened.",
    "must be less than or equal to .* limit": "The namespace's LimitRange gives a default limit that is below the "
    "request. Set spec.pod.resources.limits.",
    "serviceaccount .* not found|RuntimeClass .* not found|no PriorityClass": "Create it, or correct its name. Then "
    "run this command again, as admission stops at its first objection.",
}
_JOB_CONTROLLER = "kubernetes.io/job-controller"
_OTHERWISE = "Change what the message names, or ask the administrator about this policy."


def missing_namespace(name: str) -> CheckResult:
    return NAMESPACE.failed(f"The namespace {name} does not exist.", "Create it, or name another with --namespace.")


def pod(dry_run: Answer) -> CheckResult:
    if not isinstance(dry_run, Refusal):
        return ADMISSION.passed("Pod Security, limit ranges and admission policies accept the job's pod.")
    if dry_run.says_nothing:
        return ADMISSION.refused("create a pod, even as a dry run, to try Pod Security and limit ranges", dry_run)
    return _refused("pod", dry_run)


def other(kind: str, api_version: str, is_served: bool, dry_run: Answer) -> CheckResult | None:
    """Judge one of an attempt's other objects. One that is accepted gets no result."""
    if not is_served:
        fix = "Install the scheduler that the job names, or remove spec.pod.schedulerName."
        return ADMISSION.failed(f"The job needs a {kind}, and the cluster does not know {api_version}.", fix)
    if not isinstance(dry_run, Refusal):
        # Kueue's webhook sets this for a queue with MultiKueue, which shows it to a user who may not read the queue.
        if (manager := dry_run.get("spec", {}).get("managedBy", _JOB_CONTROLLER)) == _JOB_CONTROLLER:
            return None
        message = f"The job's {kind} would be handed to {manager}, which qlorajob refuses."
        return ADMISSION.failed(message, "Use a queue of this cluster, or submit the job to the worker cluster.")
    if dry_run.status == 409:
        return None
    if dry_run.says_nothing:
        return ADMISSION.refused(f"create the job's {kind}, even as a dry run", dry_run)
    return _refused(kind, dry_run)


def _refused(kind: str, refusal: Refusal) -> CheckResult:
    reason = re.sub(r'^\S+ "[^"]*" is (forbidden|invalid): ', "", refusal.message)
    fix = next((fix for words, fix in _FIXES.items() if re.search(words, reason)), _OTHERWISE)
    return ADMISSION.failed(f"The job's {kind} would be refused: {sentence(reason)}", fix)
