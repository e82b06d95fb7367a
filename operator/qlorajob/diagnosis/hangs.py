"""Explains a hang by finding the rank that the others are waiting for."""

import collections
import dataclasses
from collections.abc import Sequence

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import catalogue, collectives, deserters, origins
from qlorajob.diagnosis.pods import Pod
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob_supervisor import stacks
from qlorajob_supervisor.protocol.records import IdleRecord, RankSnapshot, SourceLine


def idle_seconds(pods: Sequence[Pod]) -> int:
    """Return for how long every pod has been idle. A pod that waits for a busy peer's download or save is not hung."""
    reports = [pod.log.latest(IdleRecord) for pod in pods if not pod.succeeded and not pod.node_silent]
    return min((report.seconds if report else 0 for report in reports), default=0)


def explain(pods: Sequence[Pod], ended_at: float | None = None) -> tuple[Pod, Suspect] | None:
    """Return the pod that is to blame for a hang and the cause, or None if no pod is idle, or was until `ended_at`."""
    idle = [(pod, report) for pod in pods if (report := pod.log.idle_until(ended_at))]
    if not idle:
        return None
    seconds = min(report.seconds for _, report in idle)
    ranks = [rank for _, report in idle for rank in report.ranks]
    if not ranks:
        detail = f"the launchers did not start their ranks within {seconds} s"
        return idle[0][0], Suspect(Reason.RENDEZVOUS_FAILED, Weight.SHARED_CAUSE, detail=detail)
    running = [rank for rank in ranks if not rank.ended]
    if running and all(map(_waits, running)) and (deserter := deserters.find(pods, running[0], None)):
        pod, suspect = deserter
        return pod, dataclasses.replace(suspect, evidence=[*suspect.evidence, *_describe(running[0])[:1]])
    suspect = _stuck_rank(running or ranks, [rank for rank in ranks if rank.ended], seconds)
    return next(pod for pod, report in idle if any(rank.rank == suspect.rank for rank in report.ranks)), suspect


def _stuck_rank(running: list[RankSnapshot], ended: list[RankSnapshot], seconds: int) -> Suspect:
    ranks = [*running, *ended]
    places = collections.Counter(map(_place, ranks))
    # On a GPU a waiting rank can be at any line, but those that wait are at the same one.
    culprit = min(ranks, key=lambda rank: (_waits(rank), rank.ended, places[_place(rank)], rank.steps, rank.rank))
    other = next((rank for rank in ranks if _place(rank) != _place(culprit)), None)
    cause = catalogue.causes()[Reason.RANK_STALLED]
    # A rank whose recorder cannot be read may be the one that all the others wait for.
    if (breach := collectives.breach(running)) and (culprit.collective or _waits(culprit)):
        culprit, other = breach.culprit, breach.witness
        detail = f"it has been at {_place(culprit)} for {seconds} s, and {breach.account}"
        cause = catalogue.case(Reason.COLLECTIVE_TIMEOUT, "mismatch") if breach.entered_another else cause
    elif culprit.ended:
        detail = f"it ended {seconds} s ago, and the job still waits for it"
    elif not _waits(culprit):
        awaited = next((rank.collective for rank in running if rank.collective and not rank.collective.finished), None)
        missed = f"never entered {collectives.described(awaited)}" if awaited else "not in a collective"
        detail = f"it has been at {_place(culprit)} for {seconds} s, and {missed}"
    elif any(frame.function in ("init_process_group", "_new_process_group_helper") for frame in culprit.stack):
        cause = catalogue.causes()[Reason.RENDEZVOUS_FAILED]
        detail = f"the ranks have tried to connect to each other for {seconds} s"
    else:
        cause = catalogue.causes()[Reason.COLLECTIVE_TIMEOUT]
        awaited_by_all = collectives.described(culprit.collective) if culprit.collective else "a collective"
        detail = f"every rank has waited in {awaited_by_all} for {seconds} s"
    evidence = [*_describe(culprit), *(_describe(other)[:1] if other else [])]
    origin = origins.of_rank(culprit)
    return Suspect(cause.reason, Weight.SHALLOW_CAUSE, culprit.rank, None, detail, evidence, case=cause, origin=origin)


def _waits(rank: RankSnapshot) -> bool:
    return rank.waiting or (rank.collective is not None and not rank.collective.finished and not rank.ended)


def _own_frame(rank: RankSnapshot) -> SourceLine | None:
    """Return the innermost frame of the user's code or the trainer's, or else the innermost of all."""
    owners = stacks.owners(origins.frames_of(rank))
    own = [frame for frame, owner in zip(rank.stack, owners, strict=True) if owner in (None, "qlorajob")] or rank.stack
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
    verb = "waits" if _waits(rank) else "is"
    frames = [own] if own == rank.stack[-1] else [own, rank.stack[-1]]
    return [f"rank {rank.rank} {verb} at {each.file}:{each.line} in {each.function}: {each.code}" for each in frames]
