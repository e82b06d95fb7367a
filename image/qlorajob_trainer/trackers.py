"""Sends each step's metrics to TensorBoard, MLflow and W&B, under the names that transformers gives them there."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from qlorajob.api.plan import Plan
from qlorajob.api.report import EvaluationResult
from qlorajob_trainer.storage.output import OutputWriter

_EVENTS = "tensorboard"
_REWARDS = ("rewards/accuracies", "rewards/margins")  # TRL's names

Log = Callable[[int, dict[str, float]], object]


class Trackers(contextlib.ExitStack):
    """The trackers that the plan names. Only the leader, which has the output, uses them."""

    def __init__(self, plan: Plan, output: OutputWriter | None, scratch: Path) -> None:
        super().__init__()
        self._plan, self._output = plan, output
        events = ((output and output.store.writable_root) or scratch) / _EVENTS
        self._events = Path(os.environ.get("TENSORBOARD_LOGGING_DIR", events))
        self._settings = {"model": plan.model, **plan.quantization.to_wire(), **plan.lora.to_wire()}
        self._settings |= plan.training.to_wire() | {f"objective.{k}": v for k, v in plan.objective.to_wire().items()}
        starts = {"tensorboard": self._tensorboard, "mlflow": self._mlflow, "wandb": self._wandb}
        self._logs = [starts[name]() for name in dict.fromkeys(plan.training.report_to)] if output else []

    def log(self, step: int, loss: float, grad_norm: float, learning_rate: float, epoch: float) -> None:
        self._send(step, {"loss": loss, "grad_norm": grad_norm, "learning_rate": learning_rate, "epoch": epoch})

    def log_rewards(self, step: int, rewards: Sequence[float]) -> None:
        self._send(step, dict(zip(_REWARDS, rewards, strict=False)))

    def log_evaluation(self, result: EvaluationResult) -> None:
        metrics = {
            "loss": result.loss,
            **dict(zip(_REWARDS, (result.reward_accuracy, result.reward_margin), strict=True)),
        }
        for field, loss in result.source_losses.items() if len(result.source_losses) > 1 else ():
            metrics["_".join([*re.findall(r"\w+", field), "loss"])] = loss  # MLflow takes no brackets
        self._send(result.step, {f"eval_{name}": value for name, value in metrics.items() if value is not None})

    def _send(self, step: int, metrics: dict[str, float]) -> None:
        for log in self._logs if metrics else ():
            log(step, metrics)

    def upload(self) -> None:
        """Copy TensorBoard's events to an output in which it cannot write them itself."""
        if self._output and not self._output.store.writable_root:
            for path in self._events.glob("events.*"):
                self._output.commit_file(f"{_EVENTS}/{path.name}", path.read_bytes())

    def _tensorboard(self) -> Log:
        from tensorboardX import SummaryWriter

        self.push(lambda failure, *_: None if failure else self.upload())  # after the writer has drained its queue
        writer = self.enter_context(SummaryWriter(str(self._events)))
        writer.add_text("args", json.dumps(self._settings, indent=2))

        def log(step: int, metrics: dict[str, float]) -> None:
            for name, value in metrics.items():
                writer.add_scalar(_sectioned(name), value, step)
            writer.flush()

        return log

    def _mlflow(self) -> Log:
        import mlflow

        tags = json.loads(os.environ.get("MLFLOW_TAGS") or "{}")
        self.enter_context(mlflow.start_run(run_name=self._plan.owner.name, tags=tags))
        mlflow.log_params(self._settings, synchronous=False)
        self.callback(mlflow.flush_async_logging)
        return lambda step, metrics: mlflow.log_metrics(metrics, step, synchronous=False)

    def _wandb(self) -> Log:
        import wandb

        os.environ.setdefault("WANDB_PROJECT", "huggingface")
        os.environ.setdefault("WANDB_RUN_ID", self._plan.owner.uid)  # one run for all of a job's attempts
        os.environ.setdefault("WANDB_RESUME", "allow")
        run = self.enter_context(wandb.init(name=self._plan.owner.name))
        run.config.update(self._settings, allow_val_change=True)
        run.define_metric("*", step_metric="train/global_step")
        return lambda step, metrics: run.log({_sectioned(k): v for k, v in {**metrics, "global_step": step}.items()})


def _sectioned(name: str) -> str:
    return name.replace("_", "/", 1) if name.startswith("eval_") else f"train/{name}"
