"""Carries evaluations, early stopping, checkpoints and trackers."""

import math

from qlorajob.diagnosis.redaction import REDACTED, clean
from qlorajob.importing.draft import Draft
from qlorajob.importing.ledger import Fate
from qlorajob.importing.section import Section

_TRACKERS = ("tensorboard", "mlflow", "wandb")
_MOST_CHECKPOINTS = 100
_NEEDS_STEPS = "The number of steps depends on the data, so set {} yourself."


def _steps(config: Section, key: str, draft: Draft, field: str) -> int | None:
    """Read an interval. Below 1 it is a share of all steps, which are known only if the config sets them."""
    amount = config.number(key)
    if not amount or amount >= 1:
        return int(amount) if amount else None
    if total := draft.get("training.maxSteps"):
        return math.ceil(amount * int(total))
    config.settle(key, Fate.SPEED, _NEEDS_STEPS.format(field))
    return None


def carry_checkpoints(config: Section, draft: Draft, steps: int | None = None, kept: int | None = None) -> None:
    """`steps` and `kept` are the tool's defaults."""
    if config.values.get("save_strategy") not in (None, "steps"):
        config.settle(
            "save_strategy", Fate.SPEED, "A job saves checkpoints by steps and by time, so that it can resume."
        )
    config.leave("save_strategy", why="Checkpoints are saved by steps.")
    steps = _steps(config, "save_steps", draft, "training.checkpointEverySteps") or steps
    if (kept := config.count("save_total_limit") or kept) is None or kept > _MOST_CHECKPOINTS:
        config.settle("save_total_limit", Fate.SPEED, "Only the two newest checkpoints are kept.")
        kept = None
    draft.set("training", checkpointEverySteps=steps, keepCheckpoints=kept)


def carry_evaluation(
    config: Section, draft: Draft, patience_key: str, steps_key: str | None, *, best_with_patience: bool
) -> None:
    """Carry when the held-out loss is measured, and what follows from it. The data must be set already.

    `steps_key` has the steps between evaluations, and is None if the config does not evaluate by steps.
    """
    keys = ("eval_steps", patience_key, "load_best_model_at_end", "metric_for_best_model", "greater_is_better")
    if not (draft.get("dataset.evalFraction") or draft.get("dataset.eval")):
        config.leave(*keys, "evals_per_epoch", "eval_strategy", "evaluation_strategy", why="No rows are held out.")
        return
    every = _steps(config, steps_key, draft, "evaluation.everySteps") if steps_key else None
    patience = config.count(patience_key) or None
    keeps_best = bool(config.flag("load_best_model_at_end") or (patience and best_with_patience))
    if steps_key != "eval_steps":
        config.leave("eval_steps", why="The config does not evaluate by these steps.")
    if not every:
        why = "The job trains to the end and saves the last step. " + _NEEDS_STEPS.format("evaluation.everySteps")
        for key, is_on in ((patience_key, patience), ("load_best_model_at_end", keeps_best)):
            if is_on:
                config.leave(key, why=why, fate=Fate.RESULT)
    elif patience or keeps_best:
        draft.set("evaluation", everySteps=every, patience=patience, keepBest=keeps_best)
        if config.word("metric_for_best_model") not in (None, "loss", "eval_loss") or config.flag("greater_is_better"):
            config.changes("metric_for_best_model", "The best step is the one with the lowest held-out loss.")
    else:
        draft.set("evaluation", everySteps=every)
    config.leave("metric_for_best_model", "greater_is_better", why="The held-out loss is the only metric.")


def carry_trackers(config: Section, key: str, names: list[str], draft: Draft) -> None:
    draft.extend("training.reportTo", [name for name in names if name in _TRACKERS])
    if set(names) - {*_TRACKERS, "none"}:
        config.settle(key, Fate.SPEED, "A job reports to TensorBoard, MLflow and W&B, each if it is named.")
    if "wandb" in names:
        draft.ledger.check("W&B needs WANDB_API_KEY. Add it to pod.env from a Secret.")


def carry_variables(config: Section, draft: Draft, variables: dict[str, str]) -> None:
    """Pass keys to a tracker as its environment variables."""
    for key, name in variables.items():
        value = config.text(key)
        if value and (REDACTED in clean(value, len(value) + 100) or ("://" in value and "?" in value)):
            config.settle(key, Fate.SPEED, f"The value may hold a credential. Add {name} to pod.env from a Secret.")
        elif value:
            draft.extend("pod.env", [{"name": name, "value": value}])
