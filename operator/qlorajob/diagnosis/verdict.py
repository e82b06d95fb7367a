"""Chooses one failure from the suspects of all of a job's pods.

A cause beats a symptom. Among equals the earlier one wins, and then the one with the lowest rank.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qlorajob.api.plan_versions import UnsupportedPlan
from qlorajob.api.reasons import Reason
from qlorajob.api.status import Failure
from qlorajob.diagnosis import catalogue, circumstances, deserters, fixes, hangs, messages
from qlorajob.diagnosis.catalogue import Cause
from qlorajob.diagnosis.log import Log
from qlorajob.diagnosis.pods import Pod
from qlorajob.diagnosis.redaction import clean
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.diagnosis.suspects import suspects_in
from qlorajob_supervisor.protocol.records import ErrorRecord, IdleRecord

_EVIDENCE_LINES = 20  # a log gives at most 10; a spec can have more findings
_MOST_ROWS = 32
_WIDTH = 300
_MESSAGE_WIDTH = 500
_CLOCK_SKEW_SECONDS = 1.0
_ABOUT_A_PEER = (Reason.PEER_LOST, Reason.COLLECTIVE_TIMEOUT, Reason.NETWORK_FAILURE, Reason.RENDEZVOUS_FAILED)
_ROW_FIX = "Correct or remove that row, and train into a new output. If the row is sound, the usual advice applies. "


@dataclass(frozen=True)
class Verdict:
    """The suspect that was chosen, and the pod where it showed."""

    suspect: Suspect
    pod: Pod | None = None
    pods: Sequence[Pod] = ()
    """All of the attempt's pods."""


@dataclass(frozen=True)
class JobFacts:
    """What is known about the job, so that a failure's message and fix can be specific to it."""

    is_script: bool = True
    values: Mapping[str, str] = field(default_factory=dict)
    """The value in force for each field of the spec that has one, by path."""
    newer_plan_fields: Sequence[str] = ()
    """The fields of the job's plan that are newer than version 1. An old trainer's error names only some of them."""
    given: frozenset[str] = frozenset()
    """The paths of the fields that the spec has a value for, as opposed to those that the operator chose."""
    is_saved_log: bool = True
    """True if there is no job at all, so that a fix cannot speak of its pods or its spec."""


def diagnose(pods: Sequence[Pod]) -> Verdict | None:
    """Return the most likely root cause, or None if nothing shows a failure."""
    verdicts = [Verdict(suspect, pod) for pod in pods for suspect in _suspects_of(pod)]
    first_failure = min(
        (v.suspect.time for v in verdicts if v.suspect.time and v.suspect.weight != Weight.TERMINATED), default=math.inf
    )
    best = min((_discount_if_late(verdict, first_failure) for verdict in verdicts), key=_precedence, default=None)
    return best and dataclasses.replace(_behind(best, pods), pods=pods)


def diagnose_hang(pods: Sequence[Pod]) -> Verdict | None:
    """Return why the job is hanging: a lost node, a last error of a kind that leaves ranks hanging, or a stuck rank."""
    for pod in pods:
        if pod.node_silent and (suspect := pod.suspect()):
            return Verdict(suspect, pod)
    silenced = (pod for pod in pods if (idle := pod.log.latest(IdleRecord)) and idle.after_error)
    printed = [Verdict(_with_rank(suspect, pod), pod) for pod in silenced for suspect in suspects_in(pod.log)]
    return min((v for v in printed if v.suspect.cause.can_hang), key=_precedence, default=None) or _stuck(pods)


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
    suspect, pod, origin = verdict.suspect, verdict.pod, verdict.suspect.origin
    if suspect.refused_fields is not None:
        refusal = UnsupportedPlan([*suspect.refused_fields, *job.newer_plan_fields])
        suspect = dataclasses.replace(suspect, detail=str(refusal))
    known = circumstances.of(suspect, pod.log if pod else Log(), [each.log for each in verdict.pods])
    mismatch = circumstances.mismatch(suspect, known)
    culpable_rows = messages.about_rows(known.position)
    message = f"{clean(messages.sentence(suspect, known, mismatch), _MESSAGE_WIDTH)}. {clean(culpable_rows, _WIDTH)}"
    rows = known.position.rows if known.position else None
    return Failure(
        reason=suspect.reason,
        message=message.strip(),
        fix=fixes.worded(_ROW_FIX * bool(culpable_rows) + _fix_for(suspect.cause, job), job.values, job.given),
        pod=pod.name if pod else None,
        node=pod.node if pod else None,
        rank=suspect.rank,
        gpu=_cleaned(known.gpu),
        library=_cleaned(origin.library),
        library_version=_cleaned(known.libraries.versions.get((origin.library or "").lower())),
        function=_cleaned(origin.raised_at and origin.raised_at.function),
        user_line=_cleaned(origin.own_line and f"{origin.own_line.file}:{origin.own_line.line}"),
        phase=_cleaned(known.phase),
        step=known.step,
        rows=[clean(row, _WIDTH) for row in rows[:_MOST_ROWS]] if rows else None,
        evidence=[clean(line, _WIDTH) for line in [*suspect.evidence, *mismatch.broken_requirements][:_EVIDENCE_LINES]],
    )


def _fix_for(cause: Cause, job: JobFacts) -> str:
    return (job.is_saved_log and cause.log_fix) or (job.is_script and cause.script_fix) or cause.fix


def _cleaned(text: str | None) -> str | None:
    return clean(text, _WIDTH) if text else None


def _behind(verdict: Verdict, pods: Sequence[Pod]) -> Verdict:
    """Look behind an error that only tells of a peer, for a rank that left early or that is stuck."""
    suspect = verdict.suspect
    if suspect.reason not in _ABOUT_A_PEER or verdict.pod is None:
        return verdict
    if deserter := deserters.find(pods, verdict.pod.log.state_of(suspect.rank), suspect.time):
        evidence = [*deserter[1].evidence, *suspect.evidence]
        return Verdict(dataclasses.replace(deserter[1], evidence=evidence), deserter[0])
    hang = _stuck(pods, suspect.time) if suspect.reason == Reason.COLLECTIVE_TIMEOUT else None
    if hang is None:
        return verdict
    is_another_rank = hang.suspect.reason == Reason.RANK_STALLED and hang.suspect.rank != suspect.rank
    is_a_mismatch = hang.suspect.case == catalogue.case(Reason.COLLECTIVE_TIMEOUT, "mismatch")
    return hang if is_another_rank or is_a_mismatch else verdict


def _stuck(pods: Sequence[Pod], ended_at: float | None = None) -> Verdict | None:
    explained = hangs.explain(pods, ended_at)
    return Verdict(explained[1], explained[0], pods) if explained else None


def _suspects_of(pod: Pod) -> list[Suspect]:
    """Return a pod's suspects, from both its log and its state in Kubernetes."""
    if pod.succeeded:
        return []
    found = suspects_in(pod.log, known_failed=not pod.alive)
    if pod.started and pod.alive and not pod.log.exits and ErrorRecord not in pod.log.records:
        found = [_while_running(s) for s in found if s.reason == Reason.TERMINATED or s.cause.can_hang]
    if fact := pod.suspect():
        # The kubelet knows what happened, and the log knows which rank it happened to.
        alike = next((suspect for suspect in found if suspect.reason == fact.reason), None)
        found.append(
            dataclasses.replace(fact, rank=alike.rank, evidence=fact.evidence + alike.evidence) if alike else fact
        )
    if ErrorRecord not in pod.log.records and any(suspect.weight == Weight.KILLED for suspect in found):
        # No exception ended a rank, so whatever was printed before the kill had been caught.
        found = [s for s in found if s.weight in (Weight.KUBELET_FACT, Weight.TAKEN_AWAY, Weight.KILLED)]
    return [_with_rank(suspect, pod) for suspect in found]


def _with_rank(suspect: Suspect, pod: Pod) -> Suspect:
    """Give a suspect without a rank the one that the launcher saw fail, or else the only one that is stuck."""
    idle = pod.log.latest(IdleRecord)
    ranks = {exit_.rank for exit_ in pod.log.exits if exit_.first and exit_.rank is not None}
    ranks = ranks or {state.rank for state in (idle.ranks if idle else ()) if not state.waiting}
    return dataclasses.replace(suspect, rank=ranks.pop()) if suspect.rank is None and len(ranks) == 1 else suspect


def _while_running(suspect: Suspect) -> Suspect:
    """Weaken what a pod printed in which no rank has died. It can still explain why its peers gave up on it."""
    is_signal = suspect.reason == Reason.TERMINATED
    return suspect if is_signal else dataclasses.replace(suspect, weight=max(suspect.weight, Weight.DESERTION))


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
