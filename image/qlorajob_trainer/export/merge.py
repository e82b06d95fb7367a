"""Adds an adapter into the base model's weights a tensor at a time, so the merged model never has to fit in memory."""

import collections
import json
import math
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from peft.utils.integrations import dequantize_module_weight
from safetensors.torch import load_file, save_file

from qlorajob_trainer.export import card
from qlorajob_trainer.export.stored import StoredTensors
from qlorajob_trainer.models import adapter
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.storage.checksums import INDEX_FILE

SHARD_BYTES = 2**31
_TOKEN_ROWS = "token_adapter.trainable_tokens_delta"
_ADAPTER_PART = re.compile(rf"\.(lora_\w+|{_TOKEN_ROWS})(\.weight)?$")


def sources_for(base: ModelInfo, skeleton: Any, adapter_keys: Iterable[str]) -> StoredTensors:
    """Find the stored tensors. Fail unless they have every weight that an adapter with these keys changes."""
    keys = list(adapter_keys)
    rows = [_changed_by(key) for key in keys if key.endswith(_TOKEN_ROWS)]
    return StoredTensors(base, skeleton, {*map(_changed_by, keys)}.difference(rows), rows)


def write_weights(
    sources: StoredTensors,
    adapter_folder: Path,
    folder: Path,
    quantized: Mapping[str, Any],
    in_fp32: bool,
    shard_bytes: int,
) -> None:
    """Write the weights in their stored dtype, or `in_fp32`, where 16 bits would round away what was learnt.

    The layers in `quantized`, by their weights' names, are dequantised and take the place of the stored weights.
    """
    settings = json.loads((adapter_folder / adapter.CONFIG_FILE).read_bytes())
    scale = settings["lora_alpha"] / (math.sqrt(settings["r"]) if settings["use_rslora"] else settings["r"])
    changes: dict[str, adapter.Weights] = collections.defaultdict(dict)
    for key, tensor in load_file(adapter_folder / adapter.WEIGHTS_FILE).items():
        changes[_changed_by(key)][part[1] if (part := _ADAPTER_PART.search(key)) else "whole"] = tensor
    names = {key: name for name in (*quantized, *changes) for key in sources.keys_of(name)}

    def merged(name: str, weight: torch.Tensor) -> torch.Tensor:
        change, is_transposed = changes.get(name, {}), sources.is_transposed(name)
        if "whole" in change:
            return change["whole"]
        if _TOKEN_ROWS in change:
            tokens = torch.tensor(settings["trainable_token_indices"][name.removesuffix(".weight")])
            return weight.index_copy_(0, tokens, change[_TOKEN_ROWS].to(weight.dtype))
        if name in quantized:
            weight = dequantize_module_weight(quantized[name]).detach().cpu().float()
        else:
            weight = weight.float().T if is_transposed else weight.float()
        weight = _with_lora(weight, change, scale) if change else weight
        return weight.T if is_transposed else weight

    def tensors() -> Iterator[tuple[str, torch.Tensor]]:
        for key in sources:
            tensor = sources.read(key)
            tensor = tensor.float() if in_fp32 and tensor.is_floating_point() else tensor
            yield key, merged(names[key], tensor).to(tensor.dtype).contiguous() if key in names else tensor

    _write_shards(tensors(), folder, shard_bytes)


def write_companions(base: ModelInfo, adapter_folder: Path, folder: Path, in_fp32: bool, untied: bool) -> None:
    """Write the config, the model's own code, the card and its plot."""
    config = json.loads((base.folder / "config.json").read_bytes())
    config |= {name: "float32" for name in ("dtype", "torch_dtype") if in_fp32 and name in config}
    for part in (config, config.get("text_config", {})) if untied else ():
        part["tie_word_embeddings"] = False
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    for path in (*base.folder.glob("*.py"), *adapter_folder.glob(card.PLOT_FILE)):
        shutil.copyfile(path, folder / path.name)
    for path in adapter_folder.glob(card.CARD_FILE):
        (folder / path.name).write_text(card.as_merged(path.read_text("utf-8")), "utf-8")


def _changed_by(adapter_key: str) -> str:
    return _ADAPTER_PART.sub(".weight", adapter_key.removeprefix("base_model.model."))


def _with_lora(weight: torch.Tensor, change: adapter.Weights, scale: float) -> torch.Tensor:
    down, up = (change.get(f"lora_{side}", change.get(f"lora_embedding_{side}")) for side in "AB")
    weight = weight + scale * torch.matmul(up, down)
    if (magnitude := change.get("lora_magnitude_vector")) is not None:
        weight *= (magnitude / weight.norm(dim=1))[:, None]
    return weight


def _write_shards(tensors: Iterator[tuple[str, torch.Tensor]], folder: Path, shard_bytes: int) -> None:
    shard: adapter.Weights = {}
    file_of: dict[str, str] = {}
    total = 0

    def flush() -> None:
        name = f"model-{len(set(file_of.values())) + 1:05}.safetensors"
        save_file(shard, folder / name, {"format": "pt"})
        file_of.update(dict.fromkeys(shard, name))
        shard.clear()

    for key, tensor in tensors:
        if shard and sum(each.nbytes for each in shard.values()) + tensor.nbytes > shard_bytes:
            flush()
        shard[key], total = tensor, total + tensor.nbytes
    flush()
    (folder / INDEX_FILE).write_text(json.dumps({"metadata": {"total_size": total}, "weight_map": file_of}, indent=2))
