"""Reads a model's files a tensor at a time, and decodes the tensors that are stored in FP8, MXFP4 or bitsandbytes."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from bitsandbytes.functional import QuantState
from safetensors import safe_open
from torch import Tensor
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import model_files
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.quantization import Quantized

METHODS = ("bitsandbytes", "fp8", "mxfp4")
"""The values of a config's `quant_method` whose files can be read."""

_FOUR_BIT_PARTS = ("absmax", "quant_map", "nested_absmax", "nested_quant_map")
_FOUR_BIT_STATES = ("quant_state.bitsandbytes__nf4", "quant_state.bitsandbytes__fp4")
_PART_ENDINGS = (
    *(f".weight.{part}" for part in (*_FOUR_BIT_PARTS, *_FOUR_BIT_STATES)),
    *("_scale_inv", "activation_scale", "_proj_scales", ".SCB", ".weight_format"),
)


class WeightFiles:
    def __init__(self, base: ModelInfo, device: torch.device) -> None:
        """Find the files, and download them if need be. `device` does the decoding, and the results are on the host."""
        self._settings, self._device = base.quantization or {}, device
        self._readers: dict[str, Callable[[], Tensor]] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        for path in model_files.paths(base, model_files.weights_of(base)):
            self._open(path)
        self.keys = list(self._readers)
        """The tensors' names, as an unquantised copy of the files would have them."""
        if self._settings:
            whole = (key for key in self.keys if not key.endswith(_PART_ENDINGS))
            self.keys = [key.removesuffix("_blocks") if key.endswith("_proj_blocks") else key for key in whole]

    def read(self, key: str) -> Tensor:
        """Return a tensor as it is stored, or decoded into floating point."""
        if f"{key}_blocks" in self._readers:
            return self._from_mxfp4(self._readers[f"{key}_blocks"](), self._readers[f"{key}_scales"]())
        if packed := self.quantized(key):
            return packed.dense().cpu()
        tensor = self._readers[key]()
        if scales := self._readers.get(f"{key}_scale_inv"):
            return self._from_fp8(key, tensor, scales())
        if tensor.is_floating_point() and tensor.element_size() == 1:
            raise _undecodable(key)
        return tensor

    def shape(self, key: str) -> tuple[int, ...]:
        """Return the shape that `read` gives, from the files' headers. It is wrong for bitsandbytes' 4 bits."""
        if blocks := self._shapes.get(f"{key}_blocks"):
            return blocks[0], 2 * blocks[2] * blocks[3], blocks[1]
        return self._shapes[key]

    def is_quantized(self, key: str) -> bool:
        """Say whether bitsandbytes has quantised a weight."""
        return f"{key}.absmax" in self._readers or f"{key.removesuffix('.weight')}.SCB" in self._readers

    def quantized(self, key: str) -> Quantized | None:
        """Return a weight that bitsandbytes has quantised, on the device and exactly as it is stored."""
        if not self.is_quantized(key):
            return None
        data = self._readers[key]().to(self._device)
        if scales := self._readers.get(f"{key.removesuffix('.weight')}.SCB"):
            return Quantized(data, scales().to(self._device), data.shape, torch.float32)
        readers = {part: self._readers.get(f"{key}.{part}") for part in (*_FOUR_BIT_PARTS, *_FOUR_BIT_STATES)}
        state = QuantState.from_dict({part: read() for part, read in readers.items() if read}, self._device)
        return Quantized(data.view(torch.uint8).reshape(-1, 1), state, state.shape, state.dtype)

    def _open(self, path: Path) -> None:
        if path.suffix == ".bin":
            for key, tensor in torch.load(path, map_location="cpu", mmap=True, weights_only=True).items():
                self._readers[key], self._shapes[key] = tensor.clone, tuple(tensor.shape)
            return
        # Mapped pages would count as this process's memory, until it held the whole model.
        file: Any = safe_open(path, "pt", backend="pread")
        for key in file.keys():  # noqa: SIM118
            self._readers[key] = functools.partial(file.get_tensor, key)
            self._shapes[key] = tuple(file.get_slice(key).get_shape())

    def _from_mxfp4(self, blocks: Tensor, scales: Tensor) -> Tensor:
        """Decode an expert at a time, as the work takes several times the result's memory. bf16 holds it exactly."""
        experts, outputs, groups, width = blocks.shape
        result = torch.empty(experts, 2 * groups * width, outputs, dtype=torch.bfloat16)
        for parts in zip(result.split(1), blocks.split(1), scales.split(1), strict=True):
            parts[0].copy_(convert_moe_packed_tensors(*(part.to(self._device) for part in parts[1:])))
        return result

    def _from_fp8(self, key: str, tensor: Tensor, scales: Tensor) -> Tensor:
        """Multiply each block by its scale. The last blocks may be short, which transformers' own decoder refuses."""
        if not (tensor.is_floating_point() and scales.is_floating_point()):
            raise _undecodable(key)
        scales = scales.to(self._device).float()
        block = self._settings.get("weight_block_size") or (128, 128)
        for dimension in (-2, -1) if scales.ndim > 1 else ():
            if scales.shape[dimension] not in (1, tensor.shape[dimension]):
                scales = scales.repeat_interleave(block[dimension], dimension)
                scales = scales.narrow(dimension, 0, tensor.shape[dimension])
        return tensor.to(self._device).float().mul_(scales).bfloat16().cpu()


def _undecodable(key: str) -> Diagnosed:
    problem = f"{key} is quantised in a way that cannot be decoded; use the original model"
    return Diagnosed(Reason.INVALID_SPEC, f"spec.model.uri: {problem}")
