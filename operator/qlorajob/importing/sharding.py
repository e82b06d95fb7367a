"""Carries DeepSpeed and FSDP, and resolves what the job's strategies cannot be combined with."""

import posixpath
import re

from qlorajob.importing import config_text
from qlorajob.importing.draft import Draft
from qlorajob.importing.ledger import Fate
from qlorajob.importing.section import EMPTY, Section


def carry(config: Section, draft: Draft, optimizer_key: str) -> None:
    """Set the strategy. The optimizer, the quantisation and LoRA must be set already."""
    key = "deepspeed" if config.is_on("deepspeed") else config.spelling("fsdp_config", "fsdp")
    if key == "deepspeed":
        config.leave("fsdp", "fsdp_config", why="deepspeed overrules it.", fate=Fate.SPEED)
        strategy, offload = _deepspeed(config, draft)
    else:
        config.leave("deepspeed", why=EMPTY)
        strategy, offload = _fsdp(config, draft)
    if strategy in ("zero3", "fsdp") and (draft.get("quantization.bits") == 8 or draft.get("lora.dora")):
        config.settle(key, Fate.SPEED, "8-bit weights and DoRA cannot be sharded, so each GPU holds the whole model.")
        strategy, offload = "ddp", None
    if strategy != "ddp" and (optimizer := draft.get("training.optimizer")) != "adamw":
        fate = Fate.RESULT if optimizer.endswith("8bit") else Fate.SPEED
        config.settle(optimizer_key, fate, f"Under {strategy}, the optimizer is AdamW with its state in 32 bits.")
        draft.set("training", optimizer="adamw")
    draft.set("distributed", strategy=strategy, offload=offload)


def _deepspeed(config: Section, draft: Draft) -> tuple[str, str | None]:
    settings = _settings(config, draft, "deepspeed")
    if settings is None:
        name = posixpath.basename(str(config.values["deepspeed"]).replace("\\", "/")).lower()
        stage = int(found[1]) if (found := re.search(r"(?:zero|z|stage)[-_]?([0-3])", name)) else 0
        optimizer = weights = "offload" in name
        config.changes(
            "deepspeed",
            "The file was not found, so the strategy comes from its name, and any optimizer or schedule in it is "
            "lost. Put the file beside the config.",
        )
    else:
        zero = settings.child("zero_optimization")
        if (stage := zero.count("stage") or 0) > 3:
            zero.refuse("stage", "ZeRO's last stage is 3.")
        optimizer, weights = _offloads(zero, "offload_optimizer"), _offloads(zero, "offload_param")
    offload = "all" if weights and stage == 3 else "optimizer" if optimizer and stage else None
    return f"zero{stage}" if stage else "ddp", offload


def _offloads(zero: Section, key: str) -> bool:
    part = zero.child(key, "deepspeed.offload.")
    if (device := part.word("device")) not in (None, "cpu"):
        part.settle("device", Fate.SPEED, "The host's memory is used in its place.")
    return device is not None


def _fsdp(config: Section, draft: Draft) -> tuple[str, str | None]:
    is_flag = isinstance(config.values.get("fsdp"), bool)
    options = ["full_shard"] * bool(config.flag("fsdp")) if is_flag else " ".join(config.names("fsdp")).lower().split()
    settings = _settings(config, draft, "fsdp_config")
    if settings is None:
        config.settle("fsdp_config", Fate.SPEED, "The file was not found, so the job shards in its own way.")
    if not (options or config.is_on("fsdp_config")) or "no_shard" in options:
        return "ddp", None
    offloads = settings and settings.flag("offload_params", "fsdp_offload_params")
    return "fsdp", "all" if offloads or "offload" in options else None


def _settings(config: Section, draft: Draft, key: str) -> Section | None:
    """Open settings that are written in place, or in a file that the key names. Return None if that is missing."""
    if not (config.has(key) and isinstance(config.values[key], str)):
        return config.child(key)
    path = config.text(key) or ""
    found = (key, path) if path.lstrip().startswith("{") else draft.files.read(path)
    if found is None:
        return None
    try:
        return config.adopt(key, config_text.parse(found[1]).values, f"{key}.")
    except config_text.ConfigError as error:
        config.refuse(key, f"{found[0]} {error}.")
        return None
