"""Lists a job's settings by their paths in the spec."""

from collections.abc import Iterator
from typing import Any

from qlorajob.api.locations import BUCKET_SECTIONS
from qlorajob.api.plan import Plan

# A report gets passed around, so it does not say how a place is reached.
_ACCESS = {"token_secret", *BUCKET_SECTIONS.values()}


def of(plan: Plan, ranks_per_pod: int) -> dict[str, Any]:
    """Leave out what is unset, and where the result goes. A model on a volume has its path in the pod."""
    training, adapter = plan.training, plan.adapter
    sections = {
        "model": {
            "uri": _pinned(plan.model if plan.model_is_folder else f"hf://{plan.model}", plan.model_revision),
            "adapter": adapter and _pinned(str(adapter), adapter.revision),
            "addTokens": plan.add_tokens,
            "chatTemplate": plan.chat_template,
            "chatTemplateArgs": plan.chat_template_args,
            "trustRemoteCode": plan.trust_remote_code,
        },
        **dict(_sources(plan)),
        "objective": plan.objective.to_wire(),
        "quantization": plan.quantization.to_wire(),
        "lora": plan.lora.to_wire(),
        "training": {
            "epochs": None if training.max_steps else 1.0,
            **training.to_wire(),
            "compile": bool(training.compile),
        },
        "evaluation": plan.evaluation.to_wire() | {"keepBest": plan.evaluation.keeps_best},
        "distributed": {
            "pods": plan.world_size // ranks_per_pod,
            "gpusPerPod": ranks_per_pod if plan.device == "cuda" else 0,
            "processesPerPod": ranks_per_pod if plan.device == "cpu" else None,
            "strategy": plan.strategy,
            "offload": _offload(plan),
        },
        "output": {"merge": plan.merge, "mergeInto": plan.merge_into, "formats": plan.formats or None},
    }
    paths = ((f"{section}.{name}", value) for section, fields in sections.items() for name, value in fields.items())
    return {path: value for path, value in paths if value not in (None, {})}


def _sources(plan: Plan) -> Iterator[tuple[str, dict[str, Any]]]:
    unused = {"mix", "eval", *(["eval_fraction"] if plan.dataset.eval else [])}
    for place, source in plan.sources():
        fields = source.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=_ACCESS | unused)
        # A query may hold a signature.
        yield place.field, fields | ({"uri": source.uri.partition("?")[0]} if place.scheme == "https" else {})


def _pinned(uri: str, revision: str | None) -> str:
    return f"{uri}@{revision}" if revision else uri


def _offload(plan: Plan) -> str:
    zero = (plan.deepspeed or {}).get("zero_optimization", {})
    if plan.offloads_weights or "offload_param" in zero:
        return "all"
    return "optimizer" if "offload_optimizer" in zero else "none"
