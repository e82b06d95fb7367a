"""Describes the adapter that a training starts from, and reads its tensors."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from qlorajob_trainer.models import adapter_config, adapter_files
from qlorajob_trainer.models.adapter_config import AdapterConfig

KEY_PREFIX = "base_model.model."


@dataclass(frozen=True)
class StartingAdapter:
    title: str
    folder: Path
    """The copy of its files that this rank reads."""
    config: AdapterConfig
    digest: str
    """A hash of all that it gives the training, wherever it lies."""
    settings: dict[str, Any]
    """What `LoraConfig` needs, beside the spec's fields, to make the same layers again."""
    adapted: frozenset[str]
    """The paths of the layers and the parameters that have LoRA."""
    saved_whole: list[str]
    """Those names in its `modules_to_save` that the model has."""
    rows: dict[str, list[int]]
    """The tokens whose rows it trains, by their layer and in the order of its tensors."""
    frozen: dict[str, str]
    """The keys of the base model's embedding and head, by those weights' names, if PEFT has saved them too."""


def weights_file(folder: Path) -> Path:
    return next(path for name in adapter_files.WEIGHT_FILES if (path := folder / name).is_file())


def tensors_in(folder: Path, title: str) -> dict[str, Tensor]:
    path = weights_file(folder)
    try:
        tensors = torch.load(path, "cpu", weights_only=True) if path.suffix == ".bin" else load_file(path)
    except (SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError) as error:
        cause = "it is damaged, or holds more than tensors" if path.suffix == ".bin" else error
        raise adapter_config.refusal(title, f"has an {path.name} that cannot be read: {cause}") from error
    if not isinstance(tensors, dict) or not all(isinstance(each, Tensor) for each in tensors.values()):
        raise adapter_config.refusal(title, f"has an {path.name} that holds more than named tensors")
    return tensors
