"""Loads what was written as a user would, in no more memory than the training had."""

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoTokenizer
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from qlorajob_trainer.export.stored import StoredTensors
from qlorajob_trainer.models import heap, loading, token_rows
from qlorajob_trainer.models.patches import Patches
from qlorajob_trainer.preflight.setup import Setup


def quantized_base(setup: Setup) -> Any:
    """Load the base model as it was trained, but whole on this rank."""
    unset_hf_deepspeed_config()
    alone = setup.plan.model_copy(update={"strategy": "ddp", "deepspeed": None})
    return loading.load(alone, setup.base, setup.precision.dtype, setup.group.device)


def with_adapter(base: Any, folder: Path) -> Any:
    adapted = PeftModel.from_pretrained(base, folder, torch_device=str(base.device))
    token_rows.spare_memory(adapted)
    return adapted


def quantized_by_name(model: Any) -> dict[str, Any]:
    """Return the quantised layers, by the names that their weights have in the model without an adapter."""
    layers = set(loading.quantized_layers(model))
    names = {name: module for name, module in model.named_modules() if module in layers}
    return {
        f"{name.removeprefix('base_model.model.').removesuffix('.base_layer')}.weight": names[name] for name in names
    }


@contextlib.contextmanager
def original_weights(adapted: Any, quantized: dict[str, Any], sources: StoredTensors, dtype: Any) -> Iterator[None]:
    """Have each quantised layer compute with its original weight, which is read from disk whenever it is needed."""
    stand_ins = {layer: _StoredLinear(layer, name, sources, dtype) for name, layer in quantized.items()}
    with Patches() as patches:
        for parent in list(adapted.modules()):
            for attribute, child in list(parent.named_children()):
                if child in stand_ins:
                    patches.set(parent, attribute, stand_ins[child])
        yield


def merged(setup: Setup, folder: Path, scratch: Path) -> Any:
    """Load a merged model with its blocks left on disk. accelerate reads each one when a pass comes to it."""
    plan, device = setup.plan, setup.group.device
    places = dict(_places(loading.skeleton(plan, setup.base), "", device.index if device.type == "cuda" else "cpu"))
    return loading.auto_class(setup.base).from_pretrained(
        folder,
        dtype=setup.precision.dtype,
        device_map=places,
        offload_folder=scratch,
        trust_remote_code=plan.trust_remote_code,
        use_kernels=False,
    )


def require_same_tokenizer(setup: Setup, folder: Path) -> None:
    saved = AutoTokenizer.from_pretrained(folder, trust_remote_code=setup.plan.trust_remote_code)
    if (len(saved), bool(saved.chat_template)) != (len(setup.base.tokenizer), bool(setup.base.tokenizer.chat_template)):
        raise ValueError("its tokenizer has another vocabulary, or has lost its chat template")


def release(model: Any) -> None:
    """Free a model's weights, even if a library still holds the model. DeepSpeed's engine never lets go."""
    for weight in model.parameters():
        for held in (weight, getattr(weight, "ds_tensor", weight)):
            held.data, held.grad = held.data.new_empty(0), None
    free_memory()


def free_memory() -> None:
    gc.collect()
    heap.trim()
    torch.cuda.empty_cache()


def _places(module: Any, path: str, device: int | str) -> Iterator[tuple[str, int | str]]:
    """Yield a device map in which every list of layers is on disk. Its entries must not overlap."""
    if isinstance(module, torch.nn.ModuleList):
        yield path, "disk"
    elif not any(isinstance(inner, torch.nn.ModuleList) for inner in module.modules()):
        yield path, device
    else:
        for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            yield f"{path}.{name}".lstrip("."), device
        for name, child in module.named_children():
            yield from _places(child, f"{path}.{name}".lstrip("."), device)


class _StoredLinear(torch.nn.Module):
    def __init__(self, layer: Any, name: str, sources: StoredTensors, dtype: torch.dtype) -> None:
        super().__init__()
        self.bias, self._name, self._sources = layer.bias, name, sources
        self._like = torch.empty(0, dtype=dtype, device=layer.weight.device)

    @property
    def weight(self) -> torch.nn.Parameter:
        stored = self._sources.read(self._sources.keys_of(self._name)[0]).to(self._like)
        return torch.nn.Parameter(stored.T if self._sources.is_transposed(self._name) else stored, requires_grad=False)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        bias = None if self.bias is None else self.bias.to(self._like)
        return torch.nn.functional.linear(inputs.to(self._like), self.weight, bias).to(inputs.dtype)
