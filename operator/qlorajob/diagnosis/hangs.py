"""Explains a hang by finding the rank that the others are waiting for."""

import collections
from collections.abc import Sequence

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis.pods import Pod
from qlorajob.diagnosis.suspects import Suspect, Weight
from qlorajob_supervisor import stacks
from qlorajob_supervisor.protocol.records import IdleRecord, RankSnapshot, SourceLine


def idle_seconds(pods: Sequence[Pod]) -> int:
    """Return for how long every pod has been idle. A pod that waits for a busy peer's download or save is not hung."""
    reports = [pod.log.latest(IdleRecord) for pod in pods if not pod.succeeded and not pod.node_silent]
    return min((report.seconds if report else 0 for report in reports), default=0)


def explain(pods: Sequence[Pod]) -> tuple[Pod, Suspect] | None:
    """Return the pod that is to blame for a hang and the cause, or None if no pod is idle."""
    idle = [(pod, report) for pod in pods if (report := pod.log.latest(IdleRecord))]
    if not idle:
        return None
    seconds = min(report.seconds for _, report in idle)
    ranks = [(pod, rank) for pod, report in idle for rank in report.ranks]
    if not ranks:
        detail = f"the launchers did not start their ranks within {seconds} s"
        return idle[0][0], Suspect(Reason.RENDEZVOUS_FAILED, Weight.SHARED_CAUSE, detail=detail)
    places = collections.Counter(_place(rank) for _, rank in ranks)
    # On a GPU a waiting rank can be at any line, but those that wait are at the same one.
    pod, culprit = min(ranks, key=lambda p: (p[1].waiting, p[1].ended, places[_place(p[1])], p[1].steps, p[1].rank))
    other = next((rank for _, rank in ranks if _place(rank) != _place(culprit)), None)
    evidence = [*_describe(culprit), *(_describe(other)[:1] if other else [])]
    if culprit.ended:
        reason, detail = Reason.RANK_STALLED, f"it ended {seconds} s ago, and the job still waits for it"
    elif not culprit.waiting:
        reason, detail = (
            Reason.RANK_STALLED,
            f"it has been at {_place(culprit)} for {seconds} s, and not in a collective",
        )
    elif any(frame.function in ("init_process_group", "_new_process_group_helper") for frame in culprit.stack):
        reason, detail = Reason.RENDEZVOUS_FAILED, f"the ranks have tried to connect to each other for {seconds} s"
    else:
        reason, detail = Reason.COLLECTIVE_TIMEOUT, f"every rank has waited in a collective for {seconds} s"
    return pod, Suspect(reason, Weight.SHALLOW_CAUSE, culprit.rank, detail=detail, evidence=evidence)


def _own_frame(rank: RankSnapshot) -> SourceLine | None:
    """Return the innermost frame of the user's code, or else the innermost of all."""
    own = [frame for frame in rank.stack if stacks.is_users(frame.file)] or rank.stack
    return own[-1] if own else None


def _place(rank: RankSnapshot) -> str:
    """Return the file's name and the line that a rank is at."""
    frame = _own_frame(rank)
    return f"{frame.file.rpartition('/')[2]}:{frame.line}" if frame else "an unknown line"


def _describe(rank: RankSnapshot) -> list[str]:
    """Return the lines of evidence that say where a rank is."""
    own = _own_frame(rank)
    if own is None:
        return [f"rank {rank.rank} {'has ended' if rank.ended else 'does not answer'}"]
    verb = "waits" if rank.waiting else "is"
    frames = [own] if own == rank.stack[-1] else [own, rank.stack[-1]]
    return [f"rank {rank.rank} {verb} at {each.file}:{each.line} in {each.function}: {each.code}" for each in frames]
