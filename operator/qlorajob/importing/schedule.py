"""Carries the length, the optimizer, the schedule and the precision, which both tools give the transformers Trainer."""

from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section

_OPTIMIZERS = {
    **dict.fromkeys(("adamw", "adamw_hf", "adamw_torch", "adamw_torch_fused", "adamw_apex_fused"), "adamw"),
    **dict.fromkeys(("adamw_8bit", "adamw_bnb_8bit"), "adamw8bit"),
    "paged_adamw_32bit": "pagedAdamw",
    "paged_adamw_8bit": "pagedAdamw8bit",
}
_SCHEDULES = {"linear": "linear", "cosine": "cosine", "constant": "constant", "constant_with_warmup": "constant"}
_NEAREST_SCHEDULE = {"polynomial": "linear", "warmup_stable_decay": "constant", "reduce_lr_on_plateau": "constant"}


def carry_length(config: Section, draft: Draft, epochs_key: str, default_epochs: int) -> None:
    if (steps := config.number("max_steps") or 0) > 0:
        config.leave(epochs_key, why="max_steps overrules it.")
        draft.set("training", maxSteps=steps)
    else:
        epochs = config.number(epochs_key)
        draft.set("training", epochs=default_epochs if epochs is None else epochs)


def carry_optimizer(config: Section, draft: Draft, key: str) -> None:
    name = config.word(key) or "adamw"
    if name in _OPTIMIZERS:
        draft.set("training", optimizer=_OPTIMIZERS[name])
    elif "adamw" in name and name.endswith(("4bit", "8bit", "fp8")) and "galore" not in name:
        draft.set("training", optimizer="adamw8bit")
        config.changes(key, "The nearest AdamW is used, which rounds its state differently.")
    else:
        draft.set("training", optimizer="adamw")
        config.changes(key, "AdamW is used in its place, and may need another learning rate.")
    draft.set("training", weightDecay=config.number("weight_decay"), maxGradNorm=config.number("max_grad_norm"))
    draft.set("training", seed=config.count("seed"))


def carry_schedule(config: Section, draft: Draft, key: str, default: str) -> bool:
    """Carry the schedule, and say whether it has a warm-up."""
    name = config.word(key) or default
    schedule = _SCHEDULES.get(name) or _NEAREST_SCHEDULE.get(name, "cosine")
    draft.set("training", schedule=schedule)
    if name not in _SCHEDULES:
        config.changes(key, f"The learning rate follows the schedule {schedule} in its place.")
    if name == "constant":
        config.leave("warmup_steps", "warmup_ratio", why="The Trainer's constant schedule has no warm-up.")
    return name != "constant"


def carry_warm_up(draft: Draft, amount: float | None) -> None:
    """As in the Trainer, an amount below 1 is a share of the steps."""
    if amount:
        draft.set("training", **{"warmupRatio" if amount < 1 else "warmupSteps": amount})


def carry_precision(config: Section, draft: Draft, precision: str) -> None:
    if precision == "fp16" and draft.overrides.gpus == 0:
        config.changes(config.spelling("fp16", "float16"), "On the CPU, the job computes in fp32.")
        precision = "auto"
    draft.set("training", precision=precision)
