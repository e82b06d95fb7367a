"""Writes an adapter as GGUF, and reads the file back.

llama.cpp adds `alpha / rank * lora_b @ lora_a` to a weight, with the file's one alpha and each pair's own rank.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft.tuners.lora.layer import ParamWrapper
from torch import Tensor

from qlorajob_trainer.models import adapter
from qlorajob_trainer.preflight.gguf_layout import EMBEDDING, GgufLayout


@dataclass(frozen=True)
class LowRankUpdate:
    """What is added to a weight of outputs by inputs: `scale * up @ down`. Experts have one more dimension in front."""

    down: Tensor
    up: Tensor
    scale: float


class GgufAdapter:
    def __init__(self, adapted: Any, layout: GgufLayout) -> None:
        """`adapted` is a model that plain PEFT has loaded the adapter onto."""
        self._adapted, self._layout = adapted, layout
        self._alpha = float(np.float32(adapted.active_peft_config.lora_alpha))

    def write(self, path: Path) -> None:
        import gguf  # only a job that asks for the format needs the package in its image

        writer = gguf.GGUFWriter(path, self._layout.architecture)
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, self._alpha)
        for name, tensor in self._tensors():
            writer.add_tensor_info(name, tensor.shape, tensor.dtype, tensor.nbytes)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for _, tensor in self._tensors():
            writer.write_tensor_data(tensor)
        writer.close()

    def require_in(self, path: Path) -> None:
        """Raise a ValueError unless the file holds this adapter, number for number, and nothing else."""
        import gguf

        reader = gguf.GGUFReader(path)
        settings = {
            gguf.Keys.General.ARCHITECTURE: self._layout.architecture,
            gguf.Keys.General.TYPE: "adapter",
            gguf.Keys.Adapter.TYPE: "lora",
            gguf.Keys.Adapter.LORA_ALPHA: self._alpha,
        }
        for key, value in settings.items():
            if key not in reader.fields or reader.fields[key].contents() != value:
                raise ValueError(f"its {key} is not {value}")
        found = {each.name: each.data for each in reader.tensors}
        for name, tensor in self._tensors():
            if name not in found or not np.array_equal(found.pop(name), tensor):
                raise ValueError(f"its {name} is missing or has changed")
        if found:
            raise ValueError(f"it has {min(found)}, which the adapter lacks")

    def _tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the file's tensors, of which the host holds one layer's at a time."""
        layers, model = adapter.layers(self._adapted), self._adapted.get_base_model()
        for path, destination in self._layout.destinations.items():
            update = _of_lora(layers[path]) if path in layers else _of_rows(model.get_submodule(path).token_adapter)
            # This is 1 for plain LoRA, and carries rsLoRA and the alpha of a single layer.
            up = update.up * (update.scale * update.up.shape[-1] / self._alpha)
            if heads := destination.interleaved_heads:
                up = up.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
            for weight, part in zip(destination.weights, up.chunk(len(destination.weights), -2), strict=True):
                down = update.down.T if weight == EMBEDDING else update.down  # llama.cpp looks a token's row up in it
                yield f"{weight}.lora_a", down.contiguous().numpy()
                yield f"{weight}.lora_b", part.contiguous().numpy()


def _of_lora(layer: Any) -> LowRankUpdate:
    ((name, scale),) = layer.scaling.items()
    if name in layer.lora_embedding_A:
        return LowRankUpdate(_on_host(layer.lora_embedding_A[name]), _on_host(layer.lora_embedding_B[name]), scale)
    down, up = _on_host(layer.lora_A[name].weight), _on_host(layer.lora_B[name].weight)
    if isinstance(layer, ParamWrapper) and layer.get_param().ndim == 3:
        # PEFT lays the experts' matrices one after the other in A, and interleaves their columns in B.
        down, up = down.unflatten(0, (layer.num_experts, -1)), up.unflatten(1, (-1, layer.num_experts)).movedim(2, 0)
    return LowRankUpdate(down, up, scale)


def _of_rows(layer: Any) -> LowRankUpdate:
    """Express trained rows exactly: one matrix picks their tokens, and the other holds what they have changed by."""
    ((name, tokens),), table = layer.token_indices.items(), layer.base_layer.weight
    changes = _on_host(layer.trainable_tokens_delta[name]) - _on_host(table[tokens])
    picks = torch.nn.functional.one_hot(torch.tensor(tokens), len(table)).float()
    if isinstance(layer.base_layer, torch.nn.Embedding):
        return LowRankUpdate(picks, changes.T, 1.0)
    return LowRankUpdate(changes, picks.T, 1.0)


def _on_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float32)
