"""Quantises a weight to the numbers that bitsandbytes gives, a piece at a time, and dequantises it again."""

import functools
import math
import warnings
from dataclasses import dataclass
from typing import Any

import bitsandbytes.functional as bnb
import torch
from torch import Tensor

from qlorajob.api.spec import Quantization
from qlorajob.sizing.memory import QUANTISED_AT_ONCE

BLOCK = 64
_CONSTANTS_IN_A_BLOCK = 256
_OVERRIDES = torch.library.Library("bitsandbytes", "IMPL")


@dataclass(frozen=True)
class Quantized:
    data: Tensor
    """A column of bytes in 4 bits. In 8 and 16 bits it has the weight's shape."""
    state: Any
    """bitsandbytes' QuantState in 4 bits, each row's largest magnitude in 8, and None in 16."""
    shape: torch.Size
    dtype: torch.dtype

    def dense(self, rows: slice = slice(None)) -> Tensor:
        """Dequantise the weight, or some of its first dimension. Those rows must begin with a block."""
        if self.state is None:
            return self.data[rows]
        if isinstance(self.state, Tensor):
            return (self.data[rows] * (self.state[rows, ..., None] / 127)).to(self.dtype)
        state, (first, last, _) = self.state, rows.indices(self.shape[0])
        start, end = (each * self.shape[1:].numel() for each in (first, last))
        constants = state.absmax
        if state.nested:
            constants = bnb.dequantize_blockwise(constants, state.state2).add_(state.offset)
        # The size is spelled out so that a weight which has not been gathered raises. The kernel would read past it.
        packed = self.data.view(torch.uint8).view((self.shape.numel() + 1) // 2, 1)[start // 2 : (end + 1) // 2]
        constants = constants[start // state.blocksize : math.ceil(end / state.blocksize)]
        flat = bnb.QuantState(constants, torch.Size([end - start]), None, state.blocksize, state.quant_type, self.dtype)
        return bnb.dequantize_4bit(packed, flat).view(last - first, *self.shape[1:])


def quantize(weight: Tensor, settings: Quantization, dtype: torch.dtype, device: torch.device) -> Quantized:
    """Round a weight on the host to `dtype`, and quantise it on the device, which never holds all of it unquantised."""
    if settings.bits == 16:
        return Quantized(weight.to(device, dtype), None, weight.shape, dtype)
    if settings.bits == 8:
        pieces = weight.flatten(0, -2).split(max(1, QUANTISED_AT_ONCE[device.type] // weight.shape[-1]))
        rows, scales, _ = zip(
            *(bnb.int8_vectorwise_quant(each.to(device, dtype).half()) for each in pieces), strict=True
        )
        return Quantized(
            torch.cat(rows).view(weight.shape), torch.cat(scales).view(weight.shape[:-1]), weight.shape, dtype
        )
    at_once = QUANTISED_AT_ONCE[device.type]
    packed = torch.empty((weight.numel() + 1) // 2, 1, dtype=torch.uint8, device=device)
    constants = torch.empty(math.ceil(weight.numel() / BLOCK), device=device)
    parts = (weight.reshape(-1).split(at_once), packed.split(at_once // 2), constants.split(at_once // BLOCK))
    for piece, out, absmax in zip(*parts, strict=True):
        bnb.quantize_4bit(piece.to(device, dtype), absmax, out, BLOCK, quant_type=settings.type)
    offset = nested = None
    if settings.double_quant:
        offset = constants.mean()
        constants, nested = bnb.quantize_blockwise(constants - offset, blocksize=_CONSTANTS_IN_A_BLOCK)
    code = bnb.get_4bit_type(settings.type, device=device)
    state = bnb.QuantState(constants, weight.shape, code, BLOCK, settings.type, dtype, offset, nested)
    return Quantized(packed, state, weight.shape, dtype)


@functools.cache
def dequantize_as_one_row() -> None:
    """Give bitsandbytes' CPU kernel flat weights. With AVX-512 it takes wrong scales if a row ends within a block."""
    name, cpu = "bitsandbytes::dequantize_4bit", torch.DispatchKeySet(torch.DispatchKey.CPU)
    kernel = torch.library.get_kernel(name, "CPU")

    def flat(packed: Any, scales: Any, block: int, kind: str, shape: list[int], dtype: torch.dtype) -> Any:
        return kernel.call_boxed(cpu, packed, scales, block, kind, [math.prod(shape)], dtype).view(shape)

    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        _OVERRIDES.impl(name, flat, "CPU", allow_override=True)
