"""Adds an adapter into the unquantised weights a tensor at a time, so the model never has to fit in memory."""

import collections
import json
import math
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model_state_dict
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file, has_file

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.export import card
from qlorajob_trainer.models import adapter
from qlorajob_trainer.models.base_model import ModelInfo

SHARD_BYTES = 2**31
_INDEX_FILE = "model.safetensors.index.json"
_LORA_PART = re.compile(r"\.(lora_\w+)(\.weight)?$")


def require_possible(adapted: Any, base: ModelInfo, skeleton: Any) -> None:
    """Fail unless every weight that the adapter changes can be found in the base model's files."""
    _StoredTensors(base, skeleton, map(_changed_by, get_peft_model_state_dict(adapted, save_embedding_layers=False)))


def write(
    base: ModelInfo, skeleton: Any, adapter_folder: Path, folder: Path, in_fp32: bool, shard_bytes: int = SHARD_BYTES
) -> None:
    """Write the merged model in its stored dtype, or `in_fp32`, where 16 bits would round away what was learnt."""
    settings = json.loads((adapter_folder / "adapter_config.json").read_bytes())
    scale = settings["lora_alpha"] / (math.sqrt(settings["r"]) if settings["use_rslora"] else settings["r"])
    changes: dict[str, adapter.Weights] = collections.defaultdict(dict)
    for key, tensor in load_file(adapter_folder / adapter.WEIGHTS_FILE).items():
        changes[_changed_by(key)][part[1] if (part := _LORA_PART.search(key)) else "whole"] = tensor
    sources = _StoredTensors(base, skeleton, changes)

    def merged() -> Iterator[tuple[str, torch.Tensor]]:
        for key, stored in sources.tensors():
            tensor = stored.float() if in_fp32 and stored.is_floating_point() else stored
            if name := sources.changed.get(key):
                is_transposed = isinstance(skeleton.get_submodule(name.rpartition(".")[0]), Conv1D | torch.nn.Embedding)
                tensor = _merged(tensor.float(), changes[name], scale, is_transposed).to(tensor.dtype).contiguous()
            yield key, tensor

    _write_shards(merged(), folder, shard_bytes)
    config = json.loads((base.folder / "config.json").read_bytes())
    config |= {name: "float32" for name in ("dtype", "torch_dtype") if in_fp32 and name in config}
    for part in (config, config.get("text_config", {})) if sources.unties else ():
        part["tie_word_embeddings"] = False
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    companions = [*base.folder.glob("*.py"), *base.folder.glob("generation_config.json")]
    for path in (*companions, adapter_folder / card.PLOT_FILE):
        shutil.copyfile(path, folder / path.name)
    base.tokenizer.save_pretrained(folder)
    (folder / card.CARD_FILE).write_text(card.as_merged((adapter_folder / card.CARD_FILE).read_text("utf-8")), "utf-8")


class _StoredTensors:
    """The base model's stored tensors, and which of the model's weights each is."""

    def __init__(self, base: ModelInfo, skeleton: Any, changed_names: Iterable[str]) -> None:
        self._stored = {key: (path, key) for path in _weight_files(base) for key in safe_open(path, "pt").keys()}  # type: ignore[no-untyped-call]  # noqa: SIM118
        # Checkpoints differ from their models in where they put the wrapping module's name, if anywhere.
        wrappers = {"model", skeleton.base_model_prefix}
        by_parts = {tuple(part for part in key.split(".") if part not in wrappers): key for key in self._stored}

        def key_of(name: str) -> str | None:
            return by_parts.get(tuple(part for part in name.split(".") if part not in wrappers))

        names = set(changed_names)
        sharing = collections.defaultdict(list)
        for name, weight in skeleton.named_parameters(remove_duplicate=False):
            sharing[weight].append(name)
        tied = [name for group in sharing.values() if group[1:] and names.intersection(group) for name in group]
        self.unties = bool(tied)
        if tied and base.config.is_encoder_decoder:
            raise _impossible(f"{tied[0]} is tied to other layers")
        source = next(filter(None, map(key_of, tied)), None)
        self._stored |= {name: self._stored[source] for name in tied if source and not key_of(name)}
        self.changed = {key_of(name) or name: name for name in names}
        if absent := self.changed.keys() - self._stored.keys():
            raise _impossible(f"the model's files hold {min(absent)} under another name or shape")

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for key, (path, stored_key) in self._stored.items():
            with safe_open(path, "pt") as file:
                yield key, file.get_tensor(stored_key).clone()


def _changed_by(adapter_key: str) -> str:
    return _LORA_PART.sub(".weight", adapter_key.removeprefix("base_model.model."))


def _merged(weight: torch.Tensor, change: adapter.Weights, scale: float, is_transposed: bool) -> torch.Tensor:
    if "whole" in change:
        return change["whole"]
    down, up = (change.get(f"lora_{side}", change.get(f"lora_embedding_{side}")) for side in "AB")
    weight = (weight.T if is_transposed else weight) + scale * torch.matmul(up, down)
    if (magnitude := change.get("lora_magnitude_vector")) is not None:
        weight *= (magnitude / weight.norm(dim=1))[:, None]
    return weight.T if is_transposed else weight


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
    (folder / _INDEX_FILE).write_text(json.dumps({"metadata": {"total_size": total}, "weight_map": file_of}, indent=2))


def _weight_files(base: ModelInfo) -> list[Path]:
    """Find the weights, and download them if need be. The attempt that merges may not be the one that trained."""

    def fetch(name: str) -> str | None:
        is_there = (base.folder / name).is_file() or has_file(base.name, name, revision=base.revision)
        return str(cached_file(base.name, name, revision=base.revision)) if is_there else None

    whole = fetch("model.safetensors")
    index = None if whole else fetch(_INDEX_FILE)
    shards = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values())) if index else []
    if not (whole or shards):
        raise _impossible("the model's weights are not safetensors")
    fetch("generation_config.json")
    return [Path(whole)] if whole else [Path(cached_file(base.name, name, revision=base.revision)) for name in shards]


def _impossible(problem: str) -> Diagnosed:
    return Diagnosed(Reason.INVALID_SPEC, f"spec.output.merge: cannot be done, as {problem}")
