"""Finds a rank that exited with 0 while its peers still needed it. It prints no error, and they all do."""

from collections.abc import Iterator, Sequence

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import catalogue, collectives, origins
from qlorajob.diagnosis.pods import Pod
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob_supervisor.protocol.records import EndRecord, KilledRecord, RankSnapshot, StopRecord


def find(pods: Sequence[Pod], victim: RankSnapshot | None, noticed_at: float | None) -> tuple[Pod, Suspect] | None:
    """Return the first rank that left before `victim` missed it, and its pod."""
    leavers = [(pod, end, end.state) for pod in pods for end in _clean_ends(pod) if end.state]
    for pod, end, state in sorted(leavers, key=lambda leaver: leaver[1].time or 0):
        missed = victim.collective if victim else None
        if missed and state.collective:
            left_early = state.collective.number < missed.number
        else:  # a rank that says nothing is seen to be gone only a moment later
            left_early = end.how == "vanished" or (end.time or 0) <= (noticed_at or float("inf"))
        if left_early:
            return pod, _suspect(end, state, victim)
    return None


def _clean_ends(pod: Pod) -> Iterator[EndRecord]:
    stop = pod.log.latest(StopRecord)
    if stop and stop.why == "signal":
        return
    failed = {exit_.rank for exit_ in pod.log.exits}
    # The launcher names each rank that failed, but only once it has stopped the others.
    is_stopping_them = KilledRecord in pod.log.records and not failed
    for rank, end in pod.log.ends.items():
        if end.how == "finished" or (end.how == "vanished" and not is_stopping_them and not failed & {rank, None}):
            yield end


def _suspect(end: EndRecord, state: RankSnapshot, victim: RankSnapshot | None) -> Suspect:
    origin = origins.of_rank(state)
    how = "reached the end of the script" if end.how == "finished" and not state.stack else "exited with code 0"
    detail = f"it {how} after {state.steps} steps, while its peers still needed it"
    if victim and victim.collective:
        detail += f": it never entered {collectives.described(victim.collective)}, which rank {victim.rank} did"
    evidence = [
        f"rank {state.rank} exited at {at.file}:{at.line} in {at.function}: {at.code}" for at in state.stack[-1:]
    ]
    cause = catalogue.case(Reason.RANK_STALLED, "deserter")
    return Suspect(cause.reason, Weight.DESERTION, state.rank, end.time, detail, evidence, case=cause, origin=origin)
