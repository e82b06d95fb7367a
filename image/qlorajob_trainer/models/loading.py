"""Loads a model on this rank's device. Its projections come last and one at a time, so that they can be sharded.

transformers' own loader leaves experts unquantised, and puts the whole model on every rank.
"""

import dataclasses
import re
from typing import Any

import bitsandbytes as bnb
import torch
from torch import Tensor
from transformers import set_seed

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Quantization
from qlorajob.sizing.weights import Projection
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import architecture, quantization, targets
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.quantization import Quantized
from qlorajob_trainer.models.stored import StoredWeights


def settings_of(plan: Plan, base: ModelInfo) -> Quantization:
    """Return how the projections are held. A model that bitsandbytes has quantised keeps its own settings."""
    if not base.is_bitsandbytes:
        return plan.quantization
    stored = base.quantization or {}
    if stored.get("load_in_8bit"):
        return Quantization(bits=8)
    kind, nested = stored.get("bnb_4bit_quant_type", "fp4"), stored.get("bnb_4bit_use_double_quant", False)
    return Quantization(type=kind, double_quant=nested)


class ModelLoader:
    def __init__(self, plan: Plan, base: ModelInfo, dtype: torch.dtype, device: torch.device) -> None:
        self._plan, self._base, self._dtype, self._device = plan, base, dtype, device
        self.settings, self.stored = settings_of(plan, base), StoredWeights(base, device)
        projections = architecture.projections(self.stored.skeleton, base.recipe)
        bulk = [each for each in projections if each.quantised or each.experts]
        if absent := [each.name for each in bulk if each.weight not in self.stored]:
            problem = f"the model's files lack {len(absent):,} of its layers, such as {absent[0]}"
            raise Diagnosed(Reason.INVALID_SPEC, f"spec.model.uri: {problem}")
        if base.is_bitsandbytes:  # a linear layer that its makers have left unquantised stays so
            bulk = [
                each for each in bulk if each.experts or self.stored.files.is_quantized(self.stored.key_of(each.weight))
            ]
        self.deferred = [each for each in bulk if not targets.is_within(each, plan.lora.modules_to_save)]
        """The projections that `hollow` leaves empty."""
        self.absent: list[str] = []
        """The other weights that the files lack. `hollow` draws them at random."""

    def hollow(self) -> Any:
        """Load all but the deferred projections. Each of those has its shape, no memory, and NaN for a value."""
        model = architecture.skeleton(self._base, self._dtype)
        if self._base.recipe == 1:
            model.config._is_quantized = True  # noqa: SLF001 (only then does Jamba call a layer that is quantised)
        deferred, ties = {each.weight for each in self.deferred}, dict[Tensor, list[str]]()
        for name, weight in (*model.named_parameters(remove_duplicate=False), *model.named_buffers()):
            ties.setdefault(weight, []).append(name)
        unstored = {weight: names for weight, names in ties.items() if not any(name in self.stored for name in names)}
        persistent = model.state_dict()
        self.absent = [names[0] for names in unstored.values() if names[0] in persistent]
        for weight, names in unstored.items():
            # A buffer that the model's own code does not compute again must spoil the loss, and not only the model.
            is_computed = weight.is_floating_point() and not isinstance(weight, torch.nn.Parameter)
            _assign(model, names, torch.full_like(weight, torch.nan if is_computed else 0, device=self._device))
        set_seed(self._plan.training.seed)  # all ranks must draw the same
        model.initialize_weights()  # it computes the buffers too, and does nothing to what is still on the meta device
        in_fp32 = model._get_dtype_plan(self._dtype)  # noqa: SLF001 (from_pretrained goes by it, and it has no twin)
        for weight, names in ties.items():
            if names[0] in deferred:
                _assign(model, names, self.placeholder(weight.shape))
            elif weight not in unstored:
                is_fp32 = any(re.search(pattern.replace("*", ".*"), names[0]) for pattern in in_fp32)
                self._load_tied(model, names, torch.float32 if is_fp32 else weight.dtype)
        return model.eval()

    def placeholder(self, shape: torch.Size) -> Tensor:
        return torch.full((), torch.nan, dtype=self._dtype, device=self._device).expand(shape)

    def quantized(self, projection: Projection) -> Quantized:
        """Read a projection and quantise it. A linear layer's is outputs by inputs, and experts keep their layout."""
        is_one_tensor = self.stored.sources[projection.weight].converter is None
        if is_one_tensor and (packed := self.stored.files.quantized(self.stored.key_of(projection.weight))):
            if isinstance(packed.state, bnb.functional.QuantState):
                packed.state.dtype = self._dtype
            return dataclasses.replace(packed, dtype=self._dtype)
        weight, layer = self.stored.read(projection.weight), self.stored.skeleton.get_submodule(projection.module)
        weight = weight.T if architecture.is_transposed(layer) and not projection.experts else weight
        # Experts are dequantised a few at a time, so each must begin with a block.
        is_packed = projection.quantised and not (projection.experts and weight[0].numel() % quantization.BLOCK)
        settings = self.settings if is_packed else Quantization(bits=16)
        return quantization.quantize(weight, settings, self._dtype, self._device)

    def dequantized(self, projection: Projection, packed: Quantized) -> Tensor:
        """Return the weight that a quantised projection computes with, in the layout of the model's own layer."""
        is_transposed = architecture.is_transposed(self.stored.skeleton.get_submodule(projection.module))
        return packed.dense().T if is_transposed and not projection.experts else packed.dense()

    def _load_tied(self, model: Any, names: list[str], dtype: torch.dtype) -> None:
        """Load a weight under each of its names. As in transformers, one that is stored with other values is untied."""
        first, *others = (name for name in names if name in self.stored)
        _assign(model, names, weight := self.stored.read(first).to(self._device, dtype))
        for name in others:
            if not (own := self.stored.read(name).to(self._device, dtype)).equal(weight):
                _assign(model, [name], own)


def _assign(model: Any, names: list[str], value: Tensor) -> None:
    is_parameter = isinstance(model.get_parameter_or_buffer(names[0]), torch.nn.Parameter)
    value = torch.nn.Parameter(value, requires_grad=False) if is_parameter else value
    for name in names:
        path, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(path), attribute, value)
