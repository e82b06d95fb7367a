"""Gathers a finished training's `report.json` from all ranks."""

import resource

import torch

from qlorajob.api.report import Choices, ExportChecks, LayerCounts, Report
from qlorajob_trainer.models.quantized_model import QuantizedModel
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import ProgressMeter


def build(
    setup: Setup,
    loaded: QuantizedModel,
    counts: LayerCounts,
    choices: Choices,
    meter: ProgressMeter,
    eval_loss: float | None,
    checks: ExportChecks,
) -> Report:
    plan, group, history = setup.plan, setup.group, meter.history
    return Report(
        **dict(choices),
        **dict(counts),
        **setup.data.summary.model_dump(include={"rows_read", "rows_truncated", "rows_skipped"}),
        model=setup.base.title,
        model_revision=setup.base.revision,
        world_size=group.world_size,
        strategy=plan.strategy,
        shard_ranks=plan.shard_ranks,
        device=plan.device,
        precision=setup.precision.name,
        bits=loaded.loader.settings.bits,
        eval_loss_before=history.eval_loss_before,
        eval_loss_after=eval_loss,
        tokens_per_second=round(history.tokens / history.seconds, 1),
        median_tokens_per_second=meter.median_speed,
        peak_memory_bytes=max(group.gather(_peak_memory_bytes(group.device))),
        quantized_bytes_by_rank=group.gather(loaded.quantized_bytes()),
        rows_held_out=setup.data.rows_held_out,
        warnings=setup.warnings,
        export_checks=checks,
        versions=setup.versions,
        losses=history.losses,
    )


def _peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.max_memory_allocated(device))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
