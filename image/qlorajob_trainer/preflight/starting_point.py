"""Settles the model that a training starts from: the base, with any added tokens and any starting adapter."""

import dataclasses
from pathlib import Path
from typing import Any

from qlorajob.api.plan import Place, Plan
from qlorajob_trainer import library_warnings
from qlorajob_trainer.data.rows import listed
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models import adapter_config, adapter_files, architecture, lineage, vocabulary
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.tables import Tables
from qlorajob_trainer.preflight import adapter_shape


def settle(
    plan: Plan, base: ModelInfo, group: ProcessGroup, scratch: Path, warnings: list[str]
) -> tuple[Plan, ModelInfo]:
    """Return the plan with the adapter's shape, and the model with its final tokenizer. All ranks must call it."""
    if plan.adapter:
        plan, base = _from_adapter(plan, plan.adapter, base, group, scratch / "starting-adapter", warnings)
    if plan.add_tokens:
        if kept := [token for token in plan.add_tokens if token in base.own_tokens]:
            group.log(f"the starting adapter has added {listed(kept)} already, and their rows go on from its own")
        base = vocabulary.with_tokens(base, plan.add_tokens, warnings)
        tables = Tables.of(architecture.skeleton(base))
        tables.arranged(dict.fromkeys(tables.names, base.new_tokens), plan.lora, "spec.model.addTokens")  # fails early
    return plan, base


def fingerprint(plan: Plan, base: ModelInfo) -> dict[str, Any]:
    """Return the further keys of the output's fingerprint. There are none unless the job uses these fields."""
    keys = {"adapter": base.adapter and base.adapter.digest, "addTokens": plan.add_tokens}
    return {key: value for key, value in keys.items() if value}


def load_into(adapted: Any, base: ModelInfo) -> None:
    """Turn a model with a new adapter into the starting point. It must not be sharded yet."""
    if base.adapter or base.new_tokens:
        from qlorajob_trainer.models import starting_weights

        starting_weights.load(adapted, base)


def _from_adapter(
    plan: Plan, place: Place, base: ModelInfo, group: ProcessGroup, copy: Path, warnings: list[str]
) -> tuple[Plan, ModelInfo]:
    # This imports PEFT and bitsandbytes, which take seconds, and which a preview needs for nothing else.
    library_warnings.silence_expected()
    from qlorajob_trainer.models import adapter_layout

    folder = group.share_folder(adapter_files.fetch(place, copy) if group.is_leader else None, copy) or copy
    title = str(place) if place.scheme != "hf" else "@".join(filter(None, (place.name, place.revision)))
    config = adapter_config.parse((folder / adapter_config.FILE).read_bytes(), title)
    base = vocabulary.of_adapter(base, folder, title, plan.chat_template)
    start = adapter_layout.read(folder, title, config, base, warnings)
    warnings += lineage.compare_names(start, base)
    lora = adapter_shape.lora_of(plan, base, start)
    group.log(f"starting from the adapter {title}, of rank {lora.rank} on {', '.join(lora.target_modules)}")
    return plan.model_copy(update={"lora": lora}), dataclasses.replace(base, adapter=start)
