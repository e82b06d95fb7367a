"""Copies what the pods' logs report into the status."""

from qlorajob.api.status import DroppedOptimisation, Progress, Status, Straggler
from qlorajob.diagnosis import redaction
from qlorajob.lifecycle import outcomes
from qlorajob.lifecycle.model import Observed
from qlorajob_supervisor.protocol.records import DownloadRecord, DroppedFastPath, ProgressRecord, WarningsRecord

_MOST_DROPPED = 16


def copied(status: Status, observed: Observed) -> Status:
    """Copy the latest progress, the warnings and the guard's corrections from the pods' logs into the status."""
    last = status.attempts[-1]
    records = [record for pod in observed.pods for record in pod.log.records.values()]
    corrections = [*status.corrections, *(name for record in records for name in record.corrections or ())]
    status = status.changed(corrections=list(dict.fromkeys(corrections)))
    status = status.with_last_attempt(pods_seen=sorted({*last.pods_seen, *(pod.index for pod in observed.pods)}))
    if told := next((record for record in records if isinstance(record, WarningsRecord)), None):
        status = outcomes.with_warnings(status, told.warnings)
    if download := next((record for record in records if isinstance(record, DownloadRecord)), None):
        status = status.changed(download_bytes=download.size_bytes)
    reports = (record for record in records if isinstance(record, ProgressRecord))
    report = max(reports, key=lambda report: (report.step, report.checkpoint_step or 0), default=None)
    if report is None or report.step < (last.last_step or 0):
        return status
    if report.optimisations_dropped is not None:
        status = status.changed(optimisations_dropped=_cleaned(report.optimisations_dropped) or None)
    if report.fewest_pods:  # an attempt that has run out of memory knows better than the estimate
        status = status.changed(fewest_pods=max(report.fewest_pods, status.fewest_pods or 1))
    straggler = _straggler(last.ranks_per_pod or 1, report, observed)
    status = status.changed(straggler=straggler).with_last_attempt(straggler=straggler or last.straggler)
    uncheckpointed = report.uncheckpointed_layers
    return status.changed(progress=_progress(report, status.progress)).with_last_attempt(
        last_step=report.step,
        micro_batch_size=report.micro_batch_size or last.micro_batch_size,
        micro_batch_tokens=report.micro_batch_tokens or last.micro_batch_tokens,
        longest_example_tokens=report.longest_example_tokens or last.longest_example_tokens,
        uncheckpointed_layers=last.uncheckpointed_layers if uncheckpointed is None else uncheckpointed,
        from_step=last.from_step if report.from_step is None else report.from_step,
        checkpoint_step=report.checkpoint_step or last.checkpoint_step,
    )


def _progress(report: ProgressRecord, before: Progress | None) -> Progress:
    """Return the record's figures. A restarted trainer has no held-out losses until it has read its checkpoint."""
    progress = Progress.model_validate(report.to_wire())
    if before is None or progress.eval_loss is not None or progress.best_eval_loss is not None:
        return progress
    return progress.model_copy(update=before.model_dump(include={"eval_loss", "best_eval_loss", "best_step"}))


def _straggler(ranks_per_pod: int, report: ProgressRecord, observed: Observed) -> Straggler | None:
    """Return the rank that the trainer has found to hold the others back, with its pod and node."""
    if report.straggler_rank is None or report.straggler_slowdown is None:
        return None
    index = report.straggler_rank // ranks_per_pod
    name, node = next(((pod.name, pod.node) for pod in observed.pods if pod.index == index), (None, None))
    return Straggler(rank=report.straggler_rank, slowdown=report.straggler_slowdown, pod=name, node=node)


def _cleaned(dropped: list[DroppedFastPath]) -> list[DroppedOptimisation]:
    """Shorten the reasons and redact secrets in them, because a reason may quote a library's error."""
    return [
        DroppedOptimisation(name=redaction.clean(each.name, 64), reason=redaction.clean(each.reason, 256))
        for each in dropped[:_MOST_DROPPED]
    ]
