"""4-bit linear layers that dequantise once in each direction, and keep no weight in the autograd graph.

bitsandbytes' own function keeps a view of the packed weight until the backward pass. Under ZeRO-3 that view is of the
gathered weight, so a rank would end up holding the whole model. These functions keep the layer, and read it again.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import bitsandbytes as bnb
import torch
from peft.tuners.lora import bnb as peft_bnb
from torch import Tensor
from torch.distributed.tensor import DTensor

from qlorajob_trainer.models.patches import Patches


class FrozenLinear4bit(bnb.nn.Linear4bit):
    dequantised: Tensor | None = None
    """The weight in the compute dtype, where there is memory to keep it."""

    def dense_weight(self) -> Tensor:
        if self.dequantised is not None:
            return self.dequantised
        # The size is spelled out so that a weight which has not been gathered raises. The kernel would read past it.
        packed = self.weight.data.view(torch.uint8).view((self.in_features * self.out_features + 1) // 2, 1)
        return bnb.functional.dequantize_4bit(packed, self.quant_state)

    def forward(self, inputs: Tensor) -> Tensor:
        return _shaped_like(inputs, _FrozenProduct.apply(_rows(inputs, self), self))


class FusedLoraLinear4bit(peft_bnb.Linear4bit):
    """A 4-bit layer and its adapter as one autograd function, whose products all add into one output."""

    cast_adapter: tuple[Tensor, Tensor] | None = None
    """A and B in the compute dtype. Set only within a step, while the optimizer cannot change them."""

    def adapter(self) -> tuple[Tensor, Tensor]:
        name = self.active_adapters[0]
        return self.lora_A[name].weight, self.lora_B[name].weight

    def adapter_for_compute(self) -> tuple[Tensor, Tensor]:
        if self.cast_adapter:
            return self.cast_adapter
        (a, b), dtype = self.adapter(), self.base_layer.compute_dtype
        return a.detach().to(dtype), b.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        name, base = self.active_adapters[0], self.base_layer
        rows, dropout = _rows(inputs, base), self.lora_dropout[name]
        dropped = dropout(rows) if self.training and isinstance(dropout, torch.nn.Dropout) else None
        outputs = _LoraProduct.apply(rows, dropped, *self.adapter(), self, self.scaling[name])
        # The function's backward pass covers this product. It is made out here because a checkpoint's recomputation
        # stops once the last tensor is saved, and so skips the last and widest product of each block.
        with torch.no_grad():
            outputs.addmm_(rows, base.dense_weight().T)
        return _shaped_like(inputs, outputs)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, layer: FrozenLinear4bit) -> Tensor:
        context.layer = layer
        return torch.nn.functional.linear(rows, layer.dense_weight(), layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.layer.dense_weight(), None


class _LoraProduct(torch.autograd.Function):
    """The adapter's product, and both products' gradients. It takes A and B only so that they receive theirs."""

    @staticmethod
    def forward(
        context: Any, rows: Tensor, dropped: Tensor | None, _a: Tensor, _b: Tensor, layer: Any, scale: float
    ) -> Tensor:
        (a, b), bias = layer.adapter_for_compute(), layer.base_layer.bias
        adapted = rows if dropped is None else dropped
        low_rank = adapted @ a.T
        context.layer, context.scale, context.has_dropout = layer, scale, dropped is not None
        context.save_for_backward(adapted, low_rank)
        return _scaled_product(low_rank, b.T, scale) if bias is None else torch.addmm(bias, low_rank, b.T, alpha=scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        adapted, low_rank = context.saved_tensors
        a, b = context.layer.adapter_for_compute()
        of_low_rank = _scaled_product(gradient, b, context.scale)
        of_rows = of_dropped = None
        if context.needs_input_grad[0]:
            of_rows = gradient @ context.layer.base_layer.dense_weight()
            if context.has_dropout:
                of_dropped = of_low_rank @ a
            else:
                of_rows.addmm_(of_low_rank, a)
        of_a, of_b = of_low_rank.T @ adapted, _scaled_product(gradient.T, low_rank, context.scale)
        return of_rows, of_dropped, of_a, of_b, None, None


def _scaled_product(left: Tensor, right: Tensor, scale: float) -> Tensor:
    """Multiply two matrices and scale the result in one kernel. With beta at 0, it does not read the empty tensor.

    It is not done in place: torch 2.11's compiler loses the gradient of a function that returns such a result.
    """
    return torch.addmm(left.new_empty(()), left, right, beta=0, alpha=scale)


def _rows(inputs: Tensor, layer: Any) -> Tensor:
    return inputs.reshape(-1, layer.in_features).to(layer.compute_dtype)


def _shaped_like(inputs: Tensor, outputs: Tensor) -> Tensor:
    return outputs.view(*inputs.shape[:-1], outputs.shape[1]).to(inputs.dtype)


def fuse(model: Any, patches: Patches) -> None:
    """Fuse each 4-bit layer with its adapter. A DoRA layer keeps PEFT's forward pass, over the frozen layer here."""
    for layer in model.modules():
        if type(layer) is bnb.nn.Linear4bit:
            patches.set(layer, "__class__", FrozenLinear4bit)
        elif type(layer) is peft_bnb.Linear4bit and not layer.lora_variant:
            patches.set(layer, "__class__", FusedLoraLinear4bit)


def keep_dequantised(blocks: Iterable[Any], patches: Patches) -> None:
    for block in blocks:
        for layer in block.modules():
            if isinstance(layer, FrozenLinear4bit):
                patches.set(layer, "dequantised", layer.dense_weight())


def fused_layers(model: Any) -> list[FusedLoraLinear4bit]:
    return [layer for layer in model.modules() if isinstance(layer, FusedLoraLinear4bit)]


@contextlib.contextmanager
def adapters_cast_once(model: Any) -> Iterator[None]:
    """Cast each adapter to the compute dtype once for all of a step's passes."""
    with Patches() as patches:
        for layer in fused_layers(model):
            # DeepSpeed holds an adapter in the compute dtype already, and FSDP holds only a shard of it.
            if (weight := layer.adapter()[0]).dtype != layer.base_layer.compute_dtype and not isinstance(
                weight, DTensor
            ):
                patches.set(layer, "cast_adapter", layer.adapter_for_compute())
        yield
