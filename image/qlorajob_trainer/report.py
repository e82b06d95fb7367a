"""Gathers a finished training's `report.json` from all ranks."""

import resource
from typing import Any

import torch

from qlorajob.api.report import Choices, ExportChecks, Report
from qlorajob_trainer.models import loading
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import ProgressMeter


def build(
    setup: Setup, model: Any, choices: Choices, meter: ProgressMeter, eval_loss: float | None, checks: ExportChecks
) -> Report:
    plan, group, history = setup.plan, setup.group, meter.history
    return Report(
        **dict(choices),
        **setup.data.summary.model_dump(include={"rows_read", "rows_truncated", "rows_skipped"}),
        model=setup.base.name,
        model_revision=setup.base.revision,
        world_size=group.world_size,
        strategy=plan.strategy,
        device=plan.device,
        precision=setup.precision.name,
        bits=loading.bits(plan, setup.base),
        eval_loss_before=history.eval_loss_before,
        eval_loss_after=eval_loss,
        tokens_per_second=round(history.tokens / history.seconds, 1),
        median_tokens_per_second=meter.median_speed,
        peak_memory_bytes=max(group.gather(_peak_memory_bytes(group.device))),
        quantized_bytes_by_rank=group.gather(loading.quantized_bytes(model)),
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
