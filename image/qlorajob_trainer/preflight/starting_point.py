"""Settles the model that a training starts from: the base, with any added tokens and any starting adapter."""

from pathlib import Path
from typing import Any

from qlorajob.api.plan import Plan
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models.base_model import ModelInfo


def settle(
    plan: Plan, base: ModelInfo, group: ProcessGroup, scratch: Path, warnings: list[str]
) -> tuple[Plan, ModelInfo]:
    return plan, base


def fingerprint(plan: Plan, base: ModelInfo) -> dict[str, Any]:
    return {}


def load_into(adapted: Any, base: ModelInfo) -> None:
    return None
