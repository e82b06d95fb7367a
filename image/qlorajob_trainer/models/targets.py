"""Decides which layers get an adapter, and says so to PEFT in words that it reads back the same way."""

import collections
import re
from collections.abc import Collection, Iterable
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Lora
from qlorajob.sizing.targets import ALL_LINEAR, ends_in, selects
from qlorajob.sizing.weights import Projection
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import architecture


def resolve(skeleton: Any, lora: Lora, recipe: int) -> dict[str, Any]:
    """Return PEFT's settings for the targets. Fail if any target matches nothing; PEFT fails only when all do."""
    if recipe == 1:
        return {"target_modules": ALL_LINEAR if lora.target_modules == [ALL_LINEAR] else lora.target_modules}
    modules, projections = dict(skeleton.named_modules()), architecture.projections(skeleton, recipe)
    found = {target: _selected(target, skeleton, projections) for target in lora.target_modules}
    found |= {
        name: [path for path in modules if ends_in(path, [name])] for name in lora.modules_to_save if name not in found
    }
    if absent := [name for name, paths in found.items() if not paths]:
        known = ", ".join(sorted({each.name.rpartition(".")[2] for each in projections}))
        message = f"the model has no {', '.join(absent)}; its linear layers are {known}"
        raise Diagnosed(Reason.LORA_TARGET_NOT_FOUND, message)
    left_out = {
        each.name for each in projections if is_within(each, lora.modules_to_save) or (lora.dora and each.experts)
    }
    paths = sorted({path for target in lora.target_modules for path in found[target]} - left_out)
    layers, parameters = [path for path in paths if path in modules], [path for path in paths if path not in modules]
    if lora.dora and (parameters or not layers):
        message = "PEFT has no DoRA for experts and routers: turn it off, or make attention's layers the targets"
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.lora.dora: {message}")
    # PEFT takes a short name in a mixture of experts for one of transformers 4, and adds targets of its own.
    has_experts = any(each.experts for each in projections)
    return {
        "target_modules": layers if has_experts else _shortened(layers, modules, 1),
        "target_parameters": _shortened(parameters, dict(skeleton.named_parameters()), 3) or None,
    }


def is_within(projection: Projection, modules: Iterable[str]) -> bool:
    return any(f".{name}." in f".{projection.module}." for name in modules)


def require_trainable_whole(skeleton: Any, lora: Lora, recipe: int) -> None:
    """Fail if `modulesToSave` holds a linear layer that is to be quantised."""
    quantised = [each for each in architecture.projections(skeleton, recipe) if each.quantised and not each.experts]
    for name in lora.modules_to_save:
        if any(is_within(each, [name]) for each in quantised):
            message = f"spec.lora.modulesToSave: {name} is quantised, and cannot be trained whole; make it a target"
            raise Diagnosed(Reason.INVALID_SPEC, message)


def summary(names: Iterable[str]) -> dict[str, int]:
    """Count layers by kind, such as `self_attn.q_proj`: the part of a name that follows its block's number."""
    return dict(
        collections.Counter(re.sub(r"^.*?\.\d+\.", "", re.sub(r"(?<=experts)\.\d+", "", name)) for name in names)
    )


def _selected(target: str, skeleton: Any, projections: list[Projection]) -> list[str]:
    """Return the paths of the layers and parameters that a target selects. It reaches a tower only if nothing else."""
    selected = [each.name for each in projections if selects(target, each.name)]
    if selected or target == ALL_LINEAR:
        return selected
    named = {path: module for path, module in skeleton.named_modules() if ends_in(path, [target])}
    own = {*architecture.language_model(skeleton).modules(), skeleton.get_output_embeddings()}
    named = {path: module for path, module in named.items() if module in own} or named
    return [f"{path}.weight" if _is_bare_matrix(module) else path for path, module in named.items()]


def _is_bare_matrix(module: Any) -> bool:
    """Say whether a module, such as a router, multiplies by a weight without being a layer that PEFT knows."""
    is_known = isinstance(module, torch.nn.Linear | torch.nn.Embedding | Conv1D)
    return not is_known and getattr(getattr(module, "weight", None), "ndim", 0) == 2


def _shortened(names: list[str], among: Collection[str], parts: int) -> list[str]:
    """Cut names to their last parts, if those select nothing more."""
    endings = sorted({".".join(name.split(".")[-parts:]) for name in names})
    return endings if sum(ends_in(name, endings) for name in among) == len(names) else names
