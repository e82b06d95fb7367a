"""Carries an Axolotl config into a job, with Axolotl's default for each key that it leaves out."""

from qlorajob.importing import base_model, batch, monitoring, schedule, sharding
from qlorajob.importing.axolotl import adapter, datasets, tokenizer
from qlorajob.importing.draft import Draft
from qlorajob.importing.ledger import Fate
from qlorajob.importing.section import Section

_WANDB = {f"wandb_{name}": f"WANDB_{name.upper()}" for name in ("project", "entity", "mode")}
_MLFLOW = {f"mlflow_{name}": f"MLFLOW_{name.upper()}" for name in ("tracking_uri", "experiment_name")}
_FAST_PLUGINS = ("LigerPlugin", "CutCrossEntropyPlugin", "KernelsPlugin", "ExpertParallelPlugin", "DenseMixerPlugin")
_LOGGING_PLUGINS = ("SwanLabPlugin", "LMEvalPlugin")
_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.03, 100


def carry(config: Section, draft: Draft) -> None:
    _objective(config, draft)
    base_model.carry_model(config, draft, "base_model", "revision_of_model", "model_revision")
    adapter.carry(config, draft)
    tokenizer.carry_template(config, draft)
    datasets.carry(config, draft)
    tokenizer.carry_tokens(config, draft)
    base_model.carry_output(config, draft)
    if repository := config.text("hub_model_id"):
        base_model.carry_publishing(draft, repository, is_private=True)
    schedule.carry_length(config, draft, "num_epochs", 1)
    _batch(config, draft)
    _learning_rate(config, draft)
    schedule.carry_optimizer(config, draft, "optimizer")
    _length(config, draft)
    _precision(config, draft)
    sharding.carry(config, draft, "optimizer")
    monitoring.carry_checkpoints(config, draft, kept=4)
    monitoring.carry_evaluation(config, draft, "early_stopping_patience", "eval_steps", best_with_patience=True)
    _trackers(config, draft)
    _plugins(config)


def _objective(config: Section, draft: Draft) -> None:
    kind = "dpo" if config.values.get("rl") is True else config.word("rl")  # true was DPO's first spelling
    if kind is None:
        return
    if kind not in ("dpo", "kto", "orpo"):
        config.refuse("rl", "The objectives are SFT, DPO, KTO and ORPO, and this is another.")
        return
    config.settle("rl", Fate.CARRIED)
    keys = ("rl_beta", "dpo_beta", "orpo_alpha")
    if (beta := config.child("trl").number("beta")) is None:
        beta = config.number(*keys)
    else:
        config.leave(*keys, why="trl.beta overrules it.")
    draft.set("objective", type=kind, beta=beta)
    if kind == "kto":
        weights = {
            f"{side}Weight": config.number(f"kto_{side}_weight") or None for side in ("desirable", "undesirable")
        }
        draft.set("objective", **weights)


def _batch(config: Section, draft: Draft) -> None:
    micro, accumulation = config.count("micro_batch_size") or 1, config.count("gradient_accumulation_steps")
    if accumulation:
        config.leave("batch_size", why="gradient_accumulation_steps overrules it.")
    elif size := config.count("batch_size"):
        accumulation = size // micro
        draft.ledger.check(
            "batch_size is read as each device's batch. Some releases of Axolotl do not accumulate up to it, so "
            "compare batchSize with your training's log."
        )
    keys = ("context_parallel_size", "sequence_parallel_degree")
    sharing = (config.count(*keys) or 1) * (config.count("tensor_parallel_size") or 1)
    if sharing > 1:
        why = "No GPU shares a sequence or a layer with another, so each needs more memory."
        config.leave(*keys, "tensor_parallel_size", why=why, fate=Fate.SPEED)
    batch.carry(config, draft, micro, accumulation or 1, sharing)
    if config.flag("sample_packing"):
        batch.note_packing(config, "sample_packing")


def _learning_rate(config: Section, draft: Draft) -> None:
    if (rate := config.number("learning_rate")) is None and not config.is_on("learning_rate"):
        config.refuse("learning_rate", "Axolotl has no default for it. Add it to the config.")
    draft.set("training", learningRate=rate)
    if not schedule.carry_schedule(config, draft, "lr_scheduler", "cosine"):
        return
    amount = config.number("warmup_steps", "warmup_ratio")
    if amount is None and (steps := draft.get("training.maxSteps")):
        amount = min(int(_WARM_UP_SHARE * steps), _LONGEST_WARM_UP)
    elif amount is None:
        amount = _WARM_UP_SHARE
        draft.ledger.check(
            "Axolotl's default warm-up is 3% of the steps, up to 100. Past 3,333 steps, set warmupSteps."
        )
    schedule.carry_warm_up(draft, 2 if amount == 1 else amount)  # as Axolotl does


def _length(config: Section, draft: Draft) -> None:
    draft.set("training", maxLength=config.count("sequence_len") or 512)
    if config.word("excess_length_strategy") != "truncate":
        config.changes("excess_length_strategy", "A row past maxLength is cut, where Axolotl leaves it out by default.")


def _precision(config: Section, draft: Draft) -> None:
    """Axolotl's `bf16` is `auto` by default, and that wins over `fp16` on a GPU that has both."""
    is_auto = str(config.values.get("bf16") or "auto").lower() == "auto" and config.values.get("bf16") is not False
    if is_auto or config.values["bf16"] == "full":
        config.word("bf16")
        precision = "auto" if is_auto else "bf16"
    else:
        precision = "bf16" if config.flag("bf16") else "fp32"
    flags = {name: config.flag(name) for name in ("bfloat16", "fp16", "float16", "float32")}
    if flags["bfloat16"]:
        precision = "bf16"
    elif precision == "fp32" and (flags["fp16"] or flags["float16"]):
        precision = "fp16"
    elif is_auto and flags["float32"]:
        precision = "fp32"
    else:
        config.leave(*flags, why="bf16 decides the precision.")
    schedule.carry_precision(config, draft, precision)


def _trackers(config: Section, draft: Draft) -> None:
    """Axolotl turns a tracker on when its project is named."""
    for name, variables, switch in (("wandb", _WANDB, "wandb_project"), ("mlflow", _MLFLOW, "mlflow_experiment_name")):
        if config.flag(f"use_{name}") or config.is_on(switch):
            monitoring.carry_trackers(config, f"use_{name}", [name], draft)
            monitoring.carry_variables(config, draft, variables)
        else:
            config.leave(*variables, why="That tracker is off.")
    if config.flag("use_tensorboard"):
        monitoring.carry_trackers(config, "use_tensorboard", ["tensorboard"], draft)


def _plugins(config: Section) -> None:
    for plugin in config.names("plugins"):
        if plugin.startswith("axolotl.integrations.") and plugin.endswith((*_FAST_PLUGINS, *_LOGGING_PLUGINS)):
            config.settle("plugins", Fate.SPEED, "The trainer chooses its own kernels, and runs no plug-in.")
        else:
            config.refuse("plugins", "A plug-in that is not known to leave the training as it is cannot be left out.")
