"""Lists the fields and values that a trainer of plan version 1 knows, and finds those in a plan that it does not.

api/plan.py explains the versions. The table here describes an image that has been released, so it must never
change. Whatever is added to the plan later is missing from it, and so counts as newer without anyone having to say so.
"""

from collections.abc import Iterable, Iterator
from typing import Any

# A dict stands for an object's fields, a set for the values of a choice, and None for any value.
_Known = dict[str, Any] | set[Any] | None


def _fields(names: str, **nested: _Known) -> dict[str, _Known]:
    return dict.fromkeys(names.split()) | nested


_S3 = _fields("endpoint region credentialsSecret")
_PLACE = _fields("name path revision field private", scheme={"file", "hf", "s3", "https"}, s3=_S3)
_VERSION_1 = _fields(
    "model modelIsFolder modelRevision chatTemplate trustRemoteCode merge worldSize deepspeed",
    owner=_fields("name uid attempt"),
    source=_PLACE,
    output=_PLACE,
    copies=_PLACE,
    dataset=_fields(
        "uri split evalFraction",
        format={"auto", "chat", "sharegpt", "alpaca", "promptCompletion", "text"},
        columns=_fields("messages conversations instruction input output prompt completion text system tools"),
        tokenSecret=_fields("name key"),
        s3=_S3,
    ),
    quantization=_fields("doubleQuant", bits={4, 8}, type={"nf4", "fp4"}),
    lora=_fields("rank alpha dropout targetModules modulesToSave rsLora dora"),
    training=_fields(
        "epochs maxSteps batchSize microBatchSize learningRate warmupRatio warmupSteps weightDecay maxGradNorm"
        " maxLength checkpointEverySteps checkpointEverySeconds keepCheckpoints seed",
        schedule={"linear", "cosine", "constant"},
        optimizer={"adamw", "adamw8bit", "pagedAdamw", "pagedAdamw8bit"},
        precision={"auto", "bf16", "fp16", "fp32"},
        gradientCheckpointing={"auto", "always", "never"},
        reportTo={"tensorboard", "mlflow", "wandb"},
    ),
    device={"cuda", "cpu"},
    strategy={"ddp", "zero1", "zero2", "zero3"},
)


class UnsupportedPlan(ValueError):
    """Says that the trainer's image is too old for a plan, and names the fields that it does not know."""

    def __init__(self, fields: Iterable[str]) -> None:
        names = ", ".join(sorted(set(fields) - {"version"}))
        unknown = f"these settings or their values: {names}" if names else "this version of the plan"
        super().__init__(f"the trainer's image is too old for this job, as it does not know {unknown}")


def newer_fields(plan: dict[str, Any]) -> list[str]:
    """Return the paths of the fields of a plan's JSON object that version 1 lacks, or that have a newer value."""
    return list(dict.fromkeys(_newer(plan, _VERSION_1, ())))


def _newer(value: Any, known: _Known, path: tuple[str, ...]) -> Iterator[str]:
    if known is None or value is None:
        return
    if isinstance(value, list):
        for item in value:
            yield from _newer(item, known, path)
    elif isinstance(value, dict) and isinstance(known, dict):
        for name, item in value.items():
            yield from _newer(item, known[name], (*path, name)) if name in known else [".".join((*path, name))]
    elif isinstance(value, dict) or value not in known:
        yield ".".join(path)
