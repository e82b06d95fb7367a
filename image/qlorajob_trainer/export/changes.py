"""Works out what an adapter does to each of the base model's weights."""

import collections
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model_state_dict
from peft.tuners.lora.layer import ParamWrapper
from peft.tuners.trainable_tokens import TrainableTokensLayer
from safetensors.torch import load_file
from torch import Tensor

from qlorajob_trainer.models import adapter, architecture
from qlorajob_trainer.models.token_rows import DELTA

Change = Callable[[Tensor], Tensor]
"""Takes a weight in the layout of the model's own layer, which it may overwrite, and returns the adapted one."""

_ADAPTER_PART = re.compile(rf"\.(lora_\w+|{DELTA})(\.weight)?$")


def names(adapted: Any) -> tuple[set[str], set[str]]:
    """Return the weights that an adapter changes: those that it unties from others, and the tables that stay tied."""
    nothing = dict.fromkeys(
        adapted.state_dict(), torch.empty(0)
    )  # PEFT would gather shards, and only the leader is here
    keys = get_peft_model_state_dict(adapted, nothing, save_embedding_layers=False)
    wrappers = _wrappers(adapted)
    shares_rows = any(isinstance(each, TrainableTokensLayer) and each.tied_adapter for each in adapted.modules())
    rows = {_changed_by(key) for key in keys if shares_rows and key.endswith(DELTA)}
    return {*map(_changed_by, keys)} - rows - _stand_ins(wrappers) | set(wrappers), rows


def of(adapted: Any, folder: Path, skeleton: Any) -> dict[str, Change]:
    """Read the changes from an adapter's folder. `adapted` has loaded it, and tells which of the experts' is which."""
    rows, layers, wrappers = adapter.rows_in(folder), adapter.layers(adapted), _wrappers(adapted)
    parts: dict[str, adapter.Weights] = collections.defaultdict(dict)
    for key, tensor in load_file(folder / adapter.WEIGHTS_FILE).items():
        parts[_changed_by(key)][part[1] if (part := _ADAPTER_PART.search(key)) else "whole"] = tensor
    changes: dict[str, Change] = {name: functools.partial(_of_wrapper, each) for name, each in wrappers.items()}
    for name in parts.keys() - _stand_ins(wrappers):
        path = name.rpartition(".")[0]
        if "whole" in parts[name]:
            changes[name] = functools.partial(_of_whole, parts[name]["whole"])
        elif DELTA in parts[name]:
            changes[name] = functools.partial(_of_rows, rows[path], parts[name][DELTA])
        else:
            (scale,) = layers[path].scaling.values()  # a starting adapter may have a rank and an alpha for each layer
            is_transposed = architecture.is_transposed(skeleton.get_submodule(path))
            changes[name] = functools.partial(_of_layer, parts[name], scale, is_transposed)
    return changes


def _wrappers(adapted: Any) -> dict[str, Any]:
    """Find PEFT's wrappers of bare parameters, such as experts, by those parameters' names."""
    return {name: layer for name, layer in adapter.layers(adapted).items() if isinstance(layer, ParamWrapper)}


def _stand_ins(wrappers: dict[str, Any]) -> set[str]:
    """Return what `_changed_by` makes of the wrappers' keys, which do not name their parameters."""
    return {f"{name.rpartition('.')[0]}.weight" for name in wrappers}


def _changed_by(adapter_key: str) -> str:
    return _ADAPTER_PART.sub(".weight", adapter_key.removeprefix("base_model.model.")).replace(".base_layer", "")


def _of_wrapper(wrapper: Any, weight: Tensor) -> Tensor:
    (name,) = wrapper.active_adapters
    if weight.ndim == 2:
        return weight.float() + wrapper.get_delta_weight(name).detach().cpu()
    lefts, rights, scale = wrapper.get_delta_factors(name)
    for expert, left, right in zip(weight, lefts.detach().cpu(), rights.detach().cpu(), strict=True):
        expert.copy_(expert.float().addmm(left.float(), right.float(), alpha=scale))
    return weight


def _of_whole(trained: Tensor, _: Tensor) -> Tensor:
    return trained


def _of_rows(tokens: list[int], trained: Tensor, weight: Tensor) -> Tensor:
    return weight.index_copy_(0, torch.tensor(tokens), trained.to(weight.dtype))


def _of_layer(parts: adapter.Weights, scale: float, is_transposed: bool, weight: Tensor) -> Tensor:
    down, up = (parts.get(f"lora_{side}", parts.get(f"lora_embedding_{side}")) for side in "AB")
    weight = (weight.T if is_transposed else weight).float() + scale * torch.matmul(up, down)
    if (magnitude := parts.get("lora_magnitude_vector")) is not None:
        weight *= (magnitude / weight.norm(dim=1))[:, None]
    return weight.T if is_transposed else weight
