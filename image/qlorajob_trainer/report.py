"""Gathers a finished training's `report.json` from all ranks."""

import collections
import resource
import time
from collections.abc import Iterator
from typing import Any

import psutil
import torch

from qlorajob.api.report import (
    AttemptOutcome,
    Choices,
    EvaluationResult,
    ExportChecks,
    LayerCounts,
    RecordedAttempt,
    Report,
    Sample,
    SourceResult,
)
from qlorajob.reporting import settings
from qlorajob_trainer.data import profile
from qlorajob_trainer.models.quantized_model import QuantizedModel
from qlorajob_trainer.objectives.choice import objective_for
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import History, ProgressMeter
from qlorajob_trainer.storage.attempts import AttemptLedger
from qlorajob_trainer.storage.output import OutputWriter

_LENGTH_BINS = 32


def open_ledger(setup: Setup, output: OutputWriter | None, meter: ProgressMeter) -> AttemptLedger | None:
    """Have the leader begin to record this attempt, and return the ledger there. All ranks must call it."""
    plan, group = setup.plan, setup.group
    gpus = collections.Counter(group.gather(torch.cuda.get_device_name(group.device)) if plan.device == "cuda" else ())
    # The imports and the checks have held the GPUs too.
    started_at = time.monotonic() - max(time.time() - psutil.Process().create_time(), 0)

    def measure(outcome: AttemptOutcome) -> RecordedAttempt:
        from_step, last_step = meter.step_range
        return RecordedAttempt(
            job=plan.owner.name,
            number=plan.owner.attempt,
            outcome=outcome,
            from_step=from_step,
            last_step=last_step,
            ranks=group.world_size,
            device=plan.device,
            gpus=gpus,
            seconds=round(time.monotonic() - started_at, 2),
        )

    return AttemptLedger(output, measure) if output else None


def with_attempts(report: Report, ledger: AttemptLedger | None) -> Report:
    return report.model_copy(update={"attempts": ledger.for_report()}) if ledger else report


def build(
    setup: Setup,
    loaded: QuantizedModel,
    counts: LayerCounts,
    choices: Choices,
    meter: ProgressMeter,
    answers: list[str],
    checks: ExportChecks,
) -> Report:
    plan, group, history = setup.plan, setup.group, meter.history
    summary, kept, best = setup.data.summary, history.kept(plan.evaluation), history.best
    samples = zip(plan.evaluation.prompts or (), history.answers_before, answers, strict=True)
    setup.warn(*_warnings(setup, history, kept))
    return Report(
        **dict(choices),
        **dict(counts),
        rows_read=summary.rows_read,
        rows_truncated=summary.rows_truncated,
        rows_skipped=summary.rows_skipped,
        job=plan.owner.name,
        model=setup.base.title,
        model_revision=setup.base.revision,
        starting_adapter=setup.base.adapter_title,
        objective=plan.objective.type,
        world_size=group.world_size,
        strategy=plan.strategy,
        shard_ranks=plan.shard_ranks,
        device=plan.device,
        precision=setup.precision.name,
        bits=loaded.loader.settings.bits,
        eval_loss_before=history.eval_loss_before,
        eval_loss_after=kept.loss if kept else None,
        eval_reward_accuracy=kept.reward_accuracy if kept else None,
        eval_reward_margin=kept.reward_margin if kept else None,
        best_step=best.step if best else None,
        adapter_step=kept.step if kept else meter.steps_done,
        stopped_early=meter.steps_done < setup.total_steps or None,
        tokens_per_second=round(history.tokens / history.seconds, 1),
        median_tokens_per_second=meter.median_speed,
        peak_memory_bytes=max(group.gather(_peak_memory_bytes(group.device))),
        quantized_bytes_by_rank=group.gather(loaded.quantized_bytes()),
        rows_held_out=setup.data.rows_held_out,
        held_out_digest=profile.digest_of(setup.data.held_out) if setup.data.held_out else None,
        lengths=profile.histogram(profile.lengths_of(setup.data), _LENGTH_BINS),
        settings=_settings(setup),
        warnings=setup.warnings,
        export_checks=checks,
        versions=setup.versions,
        sources=list(_sources(setup, history, kept)),
        samples=[Sample(prompt=prompt, before=before, after=after) for prompt, before, after in samples],
        evaluations=history.evaluations,
        metrics=history.metrics,
        losses=history.losses,
    )


def _settings(setup: Setup) -> dict[str, Any]:
    """Fill in the defaults that only the trainer knows."""
    plan = setup.plan
    used = vars(objective_for(plan.objective, setup.base.config.is_encoder_decoder))
    objective = plan.objective.model_copy(update={name: used[name] for name, _ in plan.objective if name in used})
    training = plan.training.model_copy(update={"precision": setup.precision.name})
    return settings.of(
        plan.model_copy(update={"objective": objective, "training": training}), setup.group.ranks_per_pod
    )


def _sources(setup: Setup, history: History, kept: EvaluationResult | None) -> Iterator[SourceResult]:
    data = setup.data
    times = setup.order.times_drawn(len(history.losses), len(data.train))
    for number, source in enumerate(data.summary.sources):
        own = times * (data.train.sources == number)
        yield SourceResult(
            field=source.field,
            uri=source.uri,
            rows=source.rows_read,
            rows_held_out=data.rows_held_out_by_source[number],
            examples=int(own.sum()),
            tokens=int(own @ data.train.lengths),
            eval_loss_before=history.source_losses_before.get(source.field),
            eval_loss=kept.source_losses.get(source.field) if kept else None,
        )


def _warnings(setup: Setup, history: History, kept: EvaluationResult | None) -> Iterator[str]:
    before = history.eval_loss_before
    if setup.plan.evaluation.every_steps and kept and before is not None and kept.loss > before:
        yield f"The saved adapter's held-out loss is {kept.loss:.4f}, worse than the {before:.4f} at the start."


def _peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.max_memory_allocated(device))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
