"""Translates between a model's weights and the tensors of its files, by transformers' own mapping.

The two differ in name, and often in form: the files of most mixtures of experts have a tensor for each expert.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import core_model_loading as mapping
from transformers.conversion_mapping import get_model_conversion_mapping

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import architecture
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.tables import Tables
from qlorajob_trainer.models.weight_files import WeightFiles

_ROWS_AT_ONCE = 4096


@dataclass(eq=False)
class Source:
    """Stored tensors that are converted together, and the weights that they become."""

    names: list[str]
    converter: Any | None
    patterns: dict[str, str | None] = field(default_factory=dict)
    """Each tensor's key, with the converter's pattern that it matches."""


class StoredWeights:
    def __init__(self, base: ModelInfo, device: torch.device) -> None:
        self.files, self.skeleton = WeightFiles(base, device), architecture.skeleton(base)
        self._weights = self.skeleton.state_dict()
        self._grown_from = base.grown_from
        tables = tuple(f"{name}." for name in Tables.of(self.skeleton).names) if base.grown_from else ()
        self.grown = {name for name in self._weights if name.startswith(tables)}
        """The weights that have more rows than in the files, to make room for added tokens."""
        transforms = get_model_conversion_mapping(self.skeleton)
        self._renamings = [each for each in transforms if isinstance(each, mapping.WeightRenaming)]
        self._converters = [each for each in transforms if isinstance(each, mapping.WeightConverter)]
        self.sources: dict[str, Source] = {}
        """Where each stored weight comes from."""
        self.unused: list[str] = []
        """The keys that the model has no place for, such as those of a draft model's layers."""
        for key in sorted(self.files.keys, key=mapping.dot_natural_key):
            self._add(key)

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def read(self, name: str) -> Tensor:
        """Return a weight on the host, in the dtype that it is stored in."""
        try:
            weight, wanted = self.convert(self.sources[name], self.files.read)[name], self._weights[name]
        except RuntimeError as error:
            if "size" not in str(error):
                raise
            raise _not_the_model(f"the files' parts of {name} do not fit together: {error}") from error
        if wanted.is_floating_point() and not weight.is_floating_point():
            raise _not_the_model(f"{name} is stored as integers, and config.json does not say how to decode them")
        if weight.shape != wanted.shape:
            shapes = f"{list(weight.shape)} in the files, and {list(wanted.shape)} by config.json"
            raise _not_the_model(f"{name} has the shape {shapes}")
        return weight

    def key_of(self, name: str) -> str:
        """Return the key of a weight's first tensor."""
        return next(iter(self.sources[name].patterns))

    def with_new_rows(self, name: str, weight: Tensor) -> Tensor:
        """Grow a stored table to the model's size. As in transformers, each new row is the mean of the old ones."""
        if name not in self.grown or len(weight) != self._grown_from:
            return weight
        mean = torch.stack([part.float().sum(0) for part in weight.split(_ROWS_AT_ONCE)]).sum(0) / len(weight)
        return torch.cat([weight, mean.to(weight.dtype).expand(len(self._weights[name]) - len(weight), *mean.shape)])

    def convert(self, source: Source, read: Callable[[str], Tensor]) -> dict[str, Tensor]:
        if source.converter is None:
            return {source.names[0]: self.with_new_rows(source.names[0], read(next(iter(source.patterns))))}
        converter = copy.deepcopy(source.converter)
        for key, pattern in source.patterns.items():
            converter.add_tensor(source.names[0], key, pattern, functools.partial(read, key))
        return self._run(converter, source.names[0])

    def restore(self, source: Source, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Undo `convert`. Raise ValueError if that does not give the stored tensors' keys and shapes."""
        if source.converter is None:
            return dict.fromkeys(source.patterns, weights[source.names[0]])
        reverse = source.converter.reverse_transform()
        renamed = [(name, *reverse.rename_source_key(name)) for name in source.names]
        for name, key, pattern in renamed:
            reverse.add_tensor(key, name, pattern, weights[name])
        found, restored = self._run(reverse, renamed[0][1]), {}
        by_unwrapped_key = {self._unwrapped(key): tensor for key, tensor in found.items()}
        for key in source.patterns:
            tensor = by_unwrapped_key.get(self._unwrapped(mapping.apply_renamings(key, self._renamings)))
            if tensor is not None and tensor.ndim > 1 and tensor.shape != self.files.shape(key):
                tensor = tensor.mT  # where files come either way round, the reverse does not know which these were
            if tensor is None or tensor.shape != self.files.shape(key):
                raise ValueError(f"transformers cannot turn {source.names[0]} back into {key}")
            restored[key] = tensor
        return restored

    def _add(self, key: str) -> None:
        within = (self.skeleton.base_model_prefix, self._weights)
        name, pattern = mapping.rename_source_key(key, self._renamings, self._converters, *within)
        if name not in self._weights and key in self._weights:
            name, pattern = key, None
        if name not in self._weights or (pattern is None and name in self.sources):
            self.unused.append(key)
            return
        if name not in self.sources:
            renamed = mapping.apply_renamings(key, self._renamings)
            converter = pattern and next(each for each in self._converters if each.rename_source_key(renamed)[1])
            targets = converter.target_patterns if converter else [""]
            source = Source([name.replace(targets[0], target) for target in targets], converter)
            self.sources |= dict.fromkeys(source.names, source)
        self.sources[name].patterns[key] = pattern

    def _run(self, converter: Any, name: str) -> dict[str, Tensor]:
        results = converter.convert(name, model=self.skeleton, config=self.skeleton.config)
        return {key: value[0] if isinstance(value, list) else value for key, value in results.items()}

    def _unwrapped(self, name: str) -> str:
        """Drop the base model's prefix, which some files have and others lack."""
        return name.removeprefix(f"{self.skeleton.base_model_prefix}.")


def _not_the_model(problem: str) -> Diagnosed:
    return Diagnosed(Reason.INVALID_SPEC, f"spec.model.uri: {problem}")
