"""Gives `spec.lora` the shape of the starting adapter, and fails if the spec asks for another."""

import json
from typing import Any

from pydantic.alias_generators import to_camel

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Lora
from qlorajob.sizing import placement
from qlorajob.sizing.targets import ends_in
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config, architecture, targets
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.starting_adapter import StartingAdapter


def lora_of(plan: Plan, base: ModelInfo, start: StartingAdapter) -> Lora:
    """Return the plan's `lora` in the adapter's shape. The API server fills defaults in, so those count as unset."""
    skeleton, config, asked = architecture.skeleton(base), start.config, plan.lora
    paths = [path for path, _ in skeleton.named_modules()]
    own: dict[str, Any] = {
        "rank": config.r,
        "alpha": config.lora_alpha,
        "rs_lora": config.use_rslora,
        "dora": config.use_dora,
        "modules_to_save": start.saved_whole,
        "target_modules": sorted({_kind(path, paths) for path in start.adapted}),
    }
    whole = [[path for path in paths if ends_in(path, names)] for names in (asked.modules_to_save, start.saved_whole)]
    if whole[0] == whole[1] and whole[0]:
        own["modules_to_save"] = asked.modules_to_save
    selected = _selected(skeleton, asked.model_copy(update=own | {"target_modules": asked.target_modules}), base)
    # An adapter may have the spec's targets in only some of the blocks.
    if selected == start.adapted or sorted(asked.target_modules) == own["target_modules"]:
        own["target_modules"] = asked.target_modules
    conflicts = [
        f"spec.lora.{to_camel(name)}: is {json.dumps(getattr(asked, name))}, and the adapter has {json.dumps(value)}"
        for name, value in own.items()
        if getattr(asked, name) not in (value, getattr(Lora(), name))
    ]
    if conflicts:
        advice = f"The training keeps the shape of {start.title} (spec.model.adapter), so leave such fields out"
        raise Diagnosed(Reason.INVALID_SPEC, f"{'; '.join(conflicts)}. {advice}")
    lora = asked.model_copy(update=own | {"alpha": max(1, round(config.lora_alpha))})  # PEFT gets the exact one
    must_shard = plan.shards_weights or plan.offloads_weights
    if must_shard and "lora.dora" in placement.why_not_sharded(plan.quantization, lora, plan.training):
        raise adapter_config.refusal(start.title, "has DoRA, which cannot be sharded: use the strategy ddp or zero2")
    return lora


def _selected(skeleton: Any, lora: Lora, base: ModelInfo) -> set[str]:
    """Return the paths that the targets select, which are none if the trainer would refuse them."""
    try:
        chosen = targets.resolve(skeleton, lora, base.recipe)
    except Diagnosed:
        return set()
    layers = {path for path, _ in skeleton.named_modules() if ends_in(path, chosen["target_modules"])}
    return layers | {
        path for path, _ in skeleton.named_parameters() if ends_in(path, chosen.get("target_parameters") or ())
    }


def _kind(path: str, modules: list[str]) -> str:
    """Return the target that stands for a layer or a parameter, such as `q_proj` or `experts.down_proj`."""
    return ".".join(path.split(".")[-1 if path in modules else -2 :])
