"""Chooses one failure from the suspects of all of a job's pods.

A cause beats a symptom. Among equals the earlier one wins, and then the one with the lowest rank.
"""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qlorajob.api.plan_versions import UnsupportedPlan
from qlorajob.api.reasons import Reason
from qlorajob.api.status import Failure
from qlorajob.diagnosis import catalogue, hangs
from qlorajob.diagnosis.pods import Pod
from qlorajob.diagnosis.redaction import clean
from qlorajob.diagnosis.suspects import Suspect, Weight, suspects_in
from qlorajob_supervisor.protocol.records import ErrorRecord, IdleRecord, StopRecord

_EVIDENCE_LINES = 20  # a log gives at most 7; a spec can have more findings
_EVIDENCE_WIDTH = 300
_MESSAGE_WIDTH = 500
_CLOCK_SKEW_SECONDS = 1.0
_FIELD = re.compile(r"`(spec\.[\w.-]+)`")


@dataclass(frozen=True)
class Verdict:
    """The suspect that was chosen, and the pod where it showed."""

    suspect: Suspect
    pod: Pod | None = None


@dataclass(frozen=True)
class JobFacts:
    """What is known about the job, so that a failure's message and fix can be specific to it."""

    is_script: bool = True
    values: Mapping[str, str] = field(default_factory=dict)
    """The value in force for each field of the spec that has one, by path."""
    newer_plan_fields: Sequence[str] = ()
    """The fields of the job's plan that are newer than version 1. An old trainer's error names only some of them."""


def diagnose(pods: Sequence[Pod]) -> Verdict | None:
    """Return the most likely root cause, or None if nothing shows a failure."""
    verdicts = [Verdict(suspect, pod) for pod in pods for suspect in _suspects_of(pod)]
    first_failure = min(
        (v.suspect.time for v in verdicts if v.suspect.time and v.suspect.weight != Weight.TERMINATED), default=math.inf
    )
    best = min((_discount_if_late(verdict, first_failure) for verdict in verdicts), key=_precedence, default=None)
    if best is None or best.suspect.reason != Reason.COLLECTIVE_TIMEOUT:
        return best
    hang = diagnose_hang(pods)
    return (
        hang if hang and hang.suspect.reason == Reason.RANK_STALLED and hang.suspect.rank != best.suspect.rank else best
    )


def diagnose_silence(pods: Sequence[Pod]) -> Verdict | None:
    """Return the cause if a pod has printed an error that is known to leave ranks hanging, and has then gone idle."""
    silenced = (pod for pod in pods if (idle := pod.log.latest(IdleRecord)) and idle.after_error)
    verdicts = [Verdict(_with_rank(suspect, pod), pod) for pod in silenced for suspect in suspects_in(pod.log)]
    return min((v for v in verdicts if catalogue.causes()[v.suspect.reason].can_hang), key=_precedence, default=None)


def diagnose_hang(pods: Sequence[Pod]) -> Verdict | None:
    """Return why the job is hanging: a lost node, or the rank that the others wait for."""
    for pod in pods:
        if pod.node_silent and (suspect := pod.suspect()):
            return Verdict(suspect, pod)
    explained = hangs.explain(pods)
    return Verdict(explained[1], explained[0]) if explained else None


def diagnose_saved(pods: Sequence[Pod]) -> Verdict | None:
    """Return the root cause from saved logs alone, which may end with the operator stopping pods that hung."""
    verdict = diagnose(pods)
    timed_out = any((idle := pod.log.latest(IdleRecord)) and idle.timed_out for pod in pods)
    unexplained = verdict is None or verdict.suspect.weight == Weight.BARE_EXIT
    if unexplained and hangs.idle_seconds(pods) and timed_out:
        return diagnose_hang(pods)
    return verdict


def failure(verdict: Verdict, job: JobFacts) -> Failure:
    """Turn a verdict into `status.failure`, with credentials redacted and the job's own values in the fix."""
    suspect, pod = verdict.suspect, verdict.pod
    cause = catalogue.causes()[suspect.reason]
    what = (suspect.detail or cause.summary).rstrip(".")
    if suspect.refused_fields is not None:
        what = str(UnsupportedPlan([*suspect.refused_fields, *job.newer_plan_fields]))
    where = f"Rank {suspect.rank}: " if suspect.rank is not None else ""
    sentence = f"{where}{what}" if where or what.startswith("spec.") else f"{what[:1].upper()}{what[1:]}"

    def with_value(match: re.Match[str]) -> str:
        return f"{match[1]} (now {clean(job.values[match[1]], 100)})" if match[1] in job.values else match[1]

    return Failure(
        reason=suspect.reason,
        message=f"{clean(sentence, _MESSAGE_WIDTH)}.",
        fix=_FIELD.sub(with_value, cause.script_fix if job.is_script and cause.script_fix else cause.fix),
        pod=pod.name if pod else None,
        node=pod.node if pod else None,
        rank=suspect.rank,
        evidence=[clean(line, _EVIDENCE_WIDTH) for line in suspect.evidence[:_EVIDENCE_LINES]],
    )


def _suspects_of(pod: Pod) -> list[Suspect]:
    """Return a pod's suspects, from both its log and its state in Kubernetes."""
    if pod.succeeded:
        return []
    found = suspects_in(pod.log, known_failed=not pod.alive)
    if pod.started and pod.alive and not pod.log.exits and ErrorRecord not in pod.log.records:
        found = [suspect for suspect in found if _counts_while_running(suspect)]
    if fact := pod.suspect():
        # The kubelet knows what happened, and the log knows which rank it happened to.
        alike = next((suspect for suspect in found if suspect.reason == fact.reason), None)
        found.append(
            dataclasses.replace(fact, rank=alike.rank, evidence=fact.evidence + alike.evidence) if alike else fact
        )
    elif (
        len(found) == 1
        and found[0].weight == Weight.BARE_EXIT
        and pod.exit_code == 137
        and not pod.log.latest(StopRecord)
    ):
        found = [Suspect(Reason.HOST_OUT_OF_MEMORY, Weight.FATAL_SIGNAL, evidence=["the container ended with SIGKILL"])]
    return [_with_rank(suspect, pod) for suspect in found]


def _with_rank(suspect: Suspect, pod: Pod) -> Suspect:
    """Give a suspect without a rank the one that the launcher saw fail, or else the only one that is stuck."""
    idle = pod.log.latest(IdleRecord)
    ranks = {exit_.rank for exit_ in pod.log.exits if exit_.first and exit_.rank is not None}
    ranks = ranks or {state.rank for state in (idle.ranks if idle else ()) if not state.waiting}
    return dataclasses.replace(suspect, rank=ranks.pop()) if suspect.rank is None and len(ranks) == 1 else suspect


def _counts_while_running(suspect: Suspect) -> bool:
    """Return whether a suspect counts in a pod where no rank has died, and whose errors were therefore caught."""
    return suspect.reason == Reason.TERMINATED or catalogue.causes()[suspect.reason].can_hang


def _discount_if_late(verdict: Verdict, first_failure: float) -> Verdict:
    """Weaken a termination that came after another pod had failed, as that pod was only being cleaned up."""
    suspect = verdict.suspect
    if suspect.weight == Weight.TERMINATED and suspect.time and suspect.time > first_failure + _CLOCK_SKEW_SECONDS:
        return Verdict(dataclasses.replace(suspect, weight=Weight.LATE_TERMINATION), verdict.pod)
    return verdict


def _precedence(verdict: Verdict) -> tuple[float, float, float, str]:
    """Return the sort key by which the best verdict comes first."""
    suspect = verdict.suspect
    time = math.inf if suspect.time is None else suspect.time
    rank = math.inf if suspect.rank is None else suspect.rank
    return suspect.weight, time, rank, verdict.pod.name if verdict.pod else ""
