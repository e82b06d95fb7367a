"""Gives a model bitsandbytes' layers and stacks of experts, and fills them with quantised weights."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import bitsandbytes as bnb
import torch
from torch import Tensor

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.sizing.weights import Projection
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import experts, heap, quantization, shards
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.loading import ModelLoader

_INT8_OUTLIERS_ABOVE = 6.0


class QuantizedModel:
    """A model whose projections are empty until they are filled."""

    def __init__(self, plan: Plan, base: ModelInfo, dtype: torch.dtype, device: torch.device) -> None:
        self.loader = loader = ModelLoader(plan, base, dtype, device)
        self.quantised = [each for each in loader.deferred if each.quantised and loader.settings.bits < 16]
        if loader.settings.bits < 16 and not self.quantised:
            message = (
                "spec.model.uri: bitsandbytes can quantise no layer of this model; set spec.quantization.bits to 16"
            )
            raise Diagnosed(Reason.INVALID_SPEC, message)
        self.model, self._dtype, self._device = loader.hollow(), dtype, device
        # ZeRO-3 shards only weights of the compute dtype, and older FSDP only floating-point ones. Both get a view.
        self._storage = {"zero3": dtype, "fsdp": torch.float32}.get(plan.strategy, torch.uint8)
        self.layers = {each: self._empty_layer(each) for each in loader.deferred}
        self.model.is_loaded_in_4bit, self.model.is_loaded_in_8bit = (loader.settings.bits == n for n in (4, 8))

    def fill(self, projections: Iterable[Projection]) -> None:
        for projection in projections:
            layer, packed = self.layers[projection], self.loader.quantized(projection)
            is_4_bit = isinstance(packed.state, bnb.functional.QuantState)
            data = packed.data.view(-1).view(self._storage).unsqueeze(1) if is_4_bit else packed.data
            if projection.experts:
                layer.hold(data, packed)
            elif is_4_bit:
                layer.weight, layer.quant_state = self._params_4bit(layer, data, packed.state), packed.state
                if self._device.type == "cpu" and layer.in_features % packed.state.blocksize:
                    quantization.dequantize_as_one_row()
            elif packed.state is not None:
                layer.weight = bnb.nn.Int8Params(data, False, has_fp16_weights=False, CB=data, SCB=packed.state)
            else:
                layer.weight.data = self.loader.dequantized(projection, packed).contiguous()

    def fill_by_block(self, then: Callable[[Any], None]) -> None:
        """Fill each block and hand it on, to be sharded before the next is read."""
        for path, projections in itertools.groupby(self.layers, lambda each: each.block):
            self.fill(projections)
            if path:
                then(block := self.model.get_submodule(path))
                if self._device.type == "cpu":
                    heap.trim_after(block)
            heap.trim()

    def _empty_layer(self, projection: Projection) -> Any:
        original, settings = self.model.get_submodule(projection.module), self.loader.settings
        if projection.experts:
            return experts.add_stack(original, projection)
        if settings.bits == 16:
            return original
        sizes, nothing = (projection.inputs, projection.outputs), torch.empty(0, dtype=torch.uint8, device=self._device)
        if settings.bits == 8:
            layer = bnb.nn.Linear8bitLt(*sizes, has_fp16_weights=False, threshold=_INT8_OUTLIERS_ABOVE, device="meta")
            layer.weight = bnb.nn.Int8Params(nothing, False, has_fp16_weights=False)
        else:
            layer = bnb.nn.Linear4bit(*sizes, compute_dtype=self._dtype, quant_storage=self._storage, device="meta")
            layer.weight = self._params_4bit(layer, nothing, None)
            # Otherwise the first evaluation repacks the weights for inference, and every later gradient is wrong.
            layer.support_avx512bf16_for_cpu = False
        layer.bias = original.bias
        self.model.set_submodule(projection.module, layer.eval())
        return layer

    def _params_4bit(self, layer: Any, data: Tensor, state: Any) -> Any:
        settings = self.loader.settings
        block = state.blocksize if state else quantization.BLOCK
        return bnb.nn.Params4bit(
            data, False, state, block, settings.double_quant, settings.type, self._storage, layer, bnb_quantized=True
        )

    def quantized_bytes(self) -> int:
        """Count the bytes of quantised weights that this rank holds."""
        return sum(shards.local(self.layers[each].weight).nbytes for each in self.quantised)
