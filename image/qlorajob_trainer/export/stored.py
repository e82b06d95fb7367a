"""Finds the base model's stored tensors, and which of the model's weights each is."""

import collections
import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import base_model
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.storage.checksums import INDEX_FILE


class StoredTensors:
    def __init__(self, base: ModelInfo, skeleton: Any, changed: Iterable[str], changed_if_tied: Iterable[str] = ()):
        """Fail unless the files hold each weight in `changed`. One that is tied gets a tensor of its own.

        A weight in `changed_if_tied` is changed for all that share it, so it stays tied.
        """
        self._skeleton, self._wrappers = skeleton, {"model", skeleton.base_model_prefix}
        self._files = {key: (path, key) for path in _weight_files(base) for key in keys_in(path)}
        self._by_parts = {self._parts(key): key for key in self._files}
        names, sharing = set(changed), collections.defaultdict(list)
        for name, weight in skeleton.named_parameters(remove_duplicate=False):
            sharing[weight].append(name)
        self._sharing = {name: group for group in sharing.values() for name in group}
        tied = [name for group in sharing.values() if group[1:] and names.intersection(group) for name in group]
        self.unties = bool(tied)
        if tied and base.config.is_encoder_decoder:
            raise _impossible(f"{tied[0]} is tied to other layers")
        source = next(filter(None, map(self.key_of, tied)), None)
        self._files |= {name: self._files[source] for name in tied if source and not self.key_of(name)}
        self._by_parts = {self._parts(key): key for key in self._files}
        self.require([*names, *changed_if_tied])

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def require(self, names: Iterable[str]) -> None:
        if absent := [name for name in names if not self.keys_of(name)]:
            raise _impossible(f"the model's files hold {min(absent)} under another name or shape")

    def key_of(self, name: str) -> str | None:
        return self._by_parts.get(self._parts(name))

    def keys_of(self, name: str) -> list[str]:
        """Return the keys of a weight, and of those that are still tied to it."""
        names = [name] if self.unties else self._sharing.get(name, [name])
        return list(filter(None, map(self.key_of, names)))

    def read(self, key: str) -> torch.Tensor:
        path, stored_key = self._files[key]
        with safe_open(path, "pt") as file:
            return file.get_tensor(stored_key).clone()

    def is_transposed(self, name: str) -> bool:
        """Say whether a weight is stored as inputs by outputs, where LoRA and bitsandbytes have outputs by inputs."""
        return isinstance(self._skeleton.get_submodule(name.rpartition(".")[0]), Conv1D | torch.nn.Embedding)

    def _parts(self, name: str) -> tuple[str, ...]:
        """Checkpoints differ from their models in where they put the wrapping module's name, if anywhere."""
        return tuple(part for part in name.split(".") if part not in self._wrappers)


def keys_in(path: Path) -> list[str]:
    with safe_open(path, "pt") as file:
        return list(file.keys())


def _weight_files(base: ModelInfo) -> list[Path]:
    """Find the weights, and download them if need be. The attempt that merges may not be the one that trained."""
    fetch = functools.partial(base_model.fetch, base.name, base.revision, base.folder)
    whole = fetch("model.safetensors")
    index = None if whole else fetch(INDEX_FILE)
    shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values())) if index else []
    if not (whole or shards):
        raise _impossible("the model's weights are not safetensors")
    return [whole] if whole else [Path(cached_file(base.name, name, revision=base.revision)) for name in shards]


def _impossible(problem: str) -> Diagnosed:
    return Diagnosed(Reason.INVALID_SPEC, f"spec.output.merge: cannot be done, as {problem}")
