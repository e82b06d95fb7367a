"""Describes a job's status in plain text."""

from collections.abc import Iterator, Sequence

from qlorajob.api.status import Attempt, Failure, Progress, Result, Status
from qlorajob.lifecycle.events import about_straggler

_CURVE_WIDTH = 24
_HEIGHTS = "▁▂▃▄▅▆▇█"


def failure(found: Failure, source: str | None = None) -> str:
    """Describe a failure, with one field on each line. `source` is the log file that showed it."""
    fields = {
        "Reason": found.reason,
        "Message": found.message,
        "Source": source,
        "Pod": found.pod,
        "Node": found.node,
        "Rank": found.rank,
        "GPU": found.gpu,
        "Phase": _joined(", ", found.phase, None if found.step is None else f"step {found.step}"),
        "Function": _joined(" in ", found.function, _joined(" ", found.library, found.library_version)),
        "Line": found.user_line,
        "Rows": _joined(", ", *found.rows or ()),
        "Evidence": ("\n" + " " * 10).join(found.evidence) or None,
        "Fix": found.fix,
    }
    return "\n".join(f"{name + ':':<10}{value}" for name, value in fields.items() if value is not None)


def _joined(separator: str, *parts: str | None) -> str | None:
    return separator.join(filter(None, parts)) or None


def progress(now: Progress) -> str:
    """Describe the step, the losses, the rewards, the speed and the time left on one line."""
    parts = (
        f"step {now.step}/{now.total_steps}" if now.total_steps else f"step {now.step}",
        f"loss {now.loss:.4f}" if now.loss is not None else None,
        f"reward accuracy {now.reward_accuracy:.0%}" if now.reward_accuracy is not None else None,
        f"margin {now.reward_margin:.3f}" if now.reward_margin is not None else None,
        _held_out(now),
        f"{now.tokens_per_second} tokens/s" if now.tokens_per_second else None,
        f"{_duration(now.eta_seconds)} left" if now.eta_seconds else None,
    )
    return "  ".join(filter(None, parts))


def _held_out(now: Progress) -> str | None:
    if now.eval_loss is None:
        return None
    best = "" if now.best_eval_loss is None else f" (best {now.best_eval_loss:.4f} at step {now.best_step})"
    return f"held-out {now.eval_loss:.4f}{best}"


def outcome(status: Status) -> str:
    """Describe the job's failure, or else its phase and its result."""
    if status.failure:
        return failure(status.failure)
    words, result = f"{status.phase}: {status.message}", status.result
    if result and result.eval_loss_before is not None and result.eval_loss_after is not None:
        words += f" Held-out loss: {result.eval_loss_before:.4f} -> {result.eval_loss_after:.4f}."
    words += "".join(f" {sentence}" for sentence in _evaluation(result, status.progress)) if result else ""
    if result and (result.rows_truncated or result.rows_skipped):
        words += (
            f" Of {result.rows_read} rows, {result.rows_truncated} were truncated and {result.rows_skipped} skipped."
        )
    return "\n".join([words, *(f"Warning: {warning}" for warning in (result and result.warnings) or ())])


def _evaluation(result: Result, last: Progress | None) -> Iterator[str]:
    """Yield sentences about the held-out rewards, an early stop and the step whose adapter was saved."""
    if result.eval_reward_accuracy is not None:
        margin = "" if result.eval_reward_margin is None else f", with a margin of {result.eval_reward_margin:.3f}"
        yield f"Held-out reward accuracy: {result.eval_reward_accuracy:.1%}{margin}."
    if result.stopped_early:
        yield "It stopped early, as the held-out loss no longer fell."
    kept, best = result.adapter_step, result.best_step
    if kept is None or best is None:
        return
    if kept != best:
        yield f"The adapter is that of step {kept}, though step {best} had the lowest held-out loss."
    elif result.stopped_early or (last and kept < last.step):
        yield f"The adapter is that of step {kept}, which had the lowest held-out loss."


def explanation(status: Status) -> str:
    """Describe the job's state, what was dropped or corrected, and each attempt."""
    if status.phase is None:
        return "The operator has not seen this job yet."
    parts = [outcome(status), progress(status.progress) if status.progress and not status.finished else ""]
    if status.applied and status.pods and status.pods < status.applied.pods:
        parts.append(f"It has {status.pods} of its {status.applied.pods} pods. {status.pods_reason}")
    parts.append(f"The last edit is rejected. {status.rejected_edit}" if status.rejected_edit else "")
    parts += [f"Without {each.name}, as {each.reason}." for each in status.optimisations_dropped or ()]
    parts.append(f"The guard's corrections: {', '.join(status.corrections)}" if status.corrections else "")
    return "\n\n".join(filter(None, [*parts, "\n".join(map(_attempt, status.attempts))]))


def _attempt(attempt: Attempt) -> str:
    facts = [f"{attempt.start_time:%Y-%m-%d %H:%M:%S} UTC"]
    facts += [_duration(int((attempt.end_time - attempt.start_time).total_seconds()))] if attempt.end_time else []
    facts += [f"{attempt.pods} pods"] if (attempt.pods or 0) > 1 else []
    facts += [f"preemptions: {attempt.preemptions}"] if attempt.preemptions else []
    facts += [f"steps {attempt.from_step or 0} to {attempt.last_step}"] if attempt.last_step is not None else []
    ending: str = attempt.stopped_for or ("Succeeded" if attempt.end_time else "in progress")
    if found := attempt.failure:
        ending = f"{found.reason}{f' in {found.pod}' if found.pod else ''}. {found.message}"
    lines = [f"Attempt {attempt.number} ({', '.join(facts)}): {ending}"]
    lines += [f"  Straggler: {about_straggler(attempt.straggler)}"] if attempt.straggler else []
    return "\n".join(lines + ([f"  Remedy: {attempt.remedy}"] if attempt.remedy else []))


def sparkline(losses: Sequence[float]) -> str:
    """Draw the losses as a short line of block characters."""
    shown = losses[:: -(-len(losses) // _CURVE_WIDTH) or 1]
    low, span = min(shown, default=0), max(shown, default=0) - min(shown, default=0)
    return "".join(_HEIGHTS[round((loss - low) / span * (len(_HEIGHTS) - 1))] for loss in shown) if span else ""


def _duration(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds % 60} s" if minutes else f"{seconds} s"
