"""Adds an adapter into the base model's weights a tensor at a time, so the merged model never has to fit in memory."""

import collections
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.export import card, changes
from qlorajob_trainer.export.reloading import StreamedModel
from qlorajob_trainer.models import adapter, vocabulary
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.loading import ModelLoader
from qlorajob_trainer.models.stored import StoredWeights
from qlorajob_trainer.storage.checksums import INDEX_FILE

SHARD_BYTES = 2**31


class Merge:
    def __init__(self, loader: ModelLoader, adapted: Any) -> None:
        """Fail unless every weight that the adapter changes, or that was quantised, can be written as it is stored."""
        self._stored = stored = loader.stored
        changed, tables = changes.names(adapted)
        sharing = collections.defaultdict(list)
        for name, weight in stored.skeleton.named_parameters(remove_duplicate=False):
            sharing[weight].append(name)
        tied = [group for group in sharing.values() if group[1:]]
        self._untied = [group for group in tied if changed.intersection(group)]
        if self._untied and stored.skeleton.config.is_encoder_decoder:
            raise _impossible(f"{self._untied[0][0]} is tied to other layers")
        self._changed_like = {name: table for group in tied for table in tables.intersection(group) for name in group}
        group_of = {name: group for group in tied for name in group}
        for name in sorted({*changed, *tables, *(each.weight for each in loader.deferred)}):
            _require_writable(stored, group_of.get(name, [name]))

    @property
    def unties(self) -> bool:
        """Whether a tied weight is changed by itself, and so gets a tensor of its own."""
        return bool(self._untied)

    def write(self, base: StreamedModel, adapter_folder: Path, folder: Path, in_fp32: bool, shard_bytes: int) -> None:
        """Write the weights in their stored dtype, or `in_fp32`, where 16 bits would round away what was learnt.

        The projections are those that `base` computes with now: the dequantised ones, or the original ones.
        """
        stored, applied = self._stored, changes.of(base.model, adapter_folder, self._stored.skeleton)
        replaced = {each.weight: each for each in base.loader.deferred if base.is_quantized and each.quantised}
        rewritten = {*replaced, *applied, *self._changed_like, *stored.grown}

        def read(key: str) -> Tensor:
            tensor = stored.files.read(key)
            return tensor.float() if in_fp32 and tensor.is_floating_point() else tensor

        def merged(name: str, weight: Tensor) -> Tensor:
            dtype, change = weight.dtype, applied.get(self._changed_like.get(name, name))
            if name in replaced:
                weight = base.weight(replaced[name]).to("cpu", dtype if weight.ndim > 2 else torch.float32, copy=True)
            return (change(weight) if change else weight).to(dtype)

        def tensors() -> Iterator[tuple[str, Tensor]]:
            for source in dict.fromkeys(stored.sources.values()):
                if rewritten.intersection(source.names):
                    weights = {name: merged(name, each) for name, each in stored.convert(source, read).items()}
                    yield from stored.restore(source, weights).items()
                else:
                    yield from ((key, read(key)) for key in source.patterns)
            for group in self._untied:
                shared = next(stored.key_of(name) for name in group if name in stored)
                for name in (name for name in group if name not in stored):
                    yield name, merged(name, stored.with_new_rows(name, read(shared)))
            yield from ((key, read(key)) for key in stored.unused)

        _write_shards(tensors(), folder, shard_bytes)


def _require_writable(stored: StoredWeights, names: list[str]) -> None:
    """Convert a weight there and back on the meta device. It has several `names` if it is tied."""
    if not (source := next((stored.sources[name] for name in names if name in stored), None)):
        raise _impossible(f"the model's files lack {names[0]}")
    try:
        stored.restore(source, stored.convert(source, lambda key: torch.empty(stored.files.shape(key), device="meta")))
    except (ValueError, NotImplementedError) as error:
        raise _impossible(str(error)) from error


def _impossible(problem: str) -> Diagnosed:
    return Diagnosed(Reason.INVALID_SPEC, f"spec.output.merge: cannot be done, as {problem}")


def write_companions(base: ModelInfo, adapter_folder: Path, folder: Path, in_fp32: bool, untied: bool) -> None:
    """Write the config, the model's own code, the card and its plot."""
    config = json.loads((base.folder / "config.json").read_bytes())
    config = vocabulary.resized(config, base) if base.grown_from else config
    config |= {name: "float32" for name in ("dtype", "torch_dtype") if in_fp32 and name in config}
    for part in (config, config.get("text_config") or {}):
        part.pop("quantization_config", None)  # FP8 and MXFP4 have been decoded
        part |= {"tie_word_embeddings": False} if untied else {}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    for path in (*base.folder.glob("*.py"), *adapter_folder.glob(card.PLOT_FILE)):
        shutil.copyfile(path, folder / path.name)
    for path in adapter_folder.glob(card.CARD_FILE):
        (folder / path.name).write_text(card.as_merged(path.read_text("utf-8")), "utf-8")


def _write_shards(tensors: Iterator[tuple[str, Tensor]], folder: Path, shard_bytes: int) -> None:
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
        # An expert's tensor is a view of all the experts', which it would keep in memory.
        shard[key], total = tensor.clone(memory_format=torch.contiguous_format), total + tensor.nbytes
    flush()
    (folder / INDEX_FILE).write_text(json.dumps({"metadata": {"total_size": total}, "weight_map": file_of}, indent=2))
