"""Runs a layer's experts and their adapters. A few experts are dequantised at a time, and none is kept.

transformers holds each projection of a layer's experts as one 3-D weight. PEFT adapts it by adding a delta of that
size, whose gradient is as large again. Here the adapter's two thin products are computed apart, as for any layer.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from peft.tuners.lora.layer import ParamWrapper
from torch import Tensor

from qlorajob.sizing.memory import EXPERT_WEIGHTS_AT_ONCE
from qlorajob.sizing.weights import Projection
from qlorajob_trainer.models import architecture
from qlorajob_trainer.models.quantization import Quantized


@dataclasses.dataclass
class Groups:
    """How rows that are sorted by their expert divide among the experts."""

    ends: Tensor

    @functools.cached_property
    def bounds(self) -> list[int]:
        """Where each expert's rows start, and the last one's end. The host waits for a GPU here."""
        return [0, *self.ends.tolist()]

    def part(self, experts: slice) -> tuple[slice, "Groups"]:
        """Return the rows of some experts, and how those divide."""
        if experts.start == 0 and experts.stop == len(self.ends):
            return slice(None), self
        bounds = self.bounds[experts.start : experts.stop + 1]
        part = Groups(self.ends[experts] - bounds[0])
        part.bounds = [bound - bounds[0] for bound in bounds]
        return slice(bounds[0], bounds[-1]), part


GroupedProduct = Callable[[Tensor, Tensor, Groups], Tensor]
"""Multiplies each expert's rows by its own matrix, which is inputs by outputs."""


def one_by_one(rows: Tensor, matrices: Tensor, groups: Groups) -> Tensor:
    parts = rows.split([end - start for start, end in zip(groups.bounds, groups.bounds[1:], strict=False)])
    return torch.cat([part @ matrix for part, matrix in zip(parts, matrices.unbind(), strict=True)])


class ExpertStack(torch.nn.Module):
    """One projection of all of a layer's experts."""

    product: GroupedProduct = staticmethod(one_by_one)

    def __init__(self, projection: Projection, is_transposed: bool) -> None:
        super().__init__()
        self.projection, self.is_transposed = projection, is_transposed

    def hold(self, data: Tensor, packed: Quantized) -> None:
        self.weight = torch.nn.Parameter(data, requires_grad=False)
        self._packed = dataclasses.replace(packed, data=data.new_empty(0))  # a strategy may shard the parameter away

    def times(self, rows: Tensor, groups: Groups, backward: bool) -> Tensor:
        packed, projection = dataclasses.replace(self._packed, data=self.weight.data), self.projection
        at_once = max(1, EXPERT_WEIGHTS_AT_ONCE[rows.device.type] // (projection.inputs * projection.outputs))
        results = []
        for first in range(0, projection.experts, at_once):
            experts = slice(first, min(first + at_once, projection.experts))
            own, part = groups.part(experts)
            matrices = packed.dense(experts)
            results.append(self.product(rows[own], matrices.mT if self.is_transposed == backward else matrices, part))
            del matrices  # before the next are made
        return torch.cat(results) if results[1:] else results[0]


class _StackProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, stack: ExpertStack, groups: Groups) -> Tensor:
        context.stack, context.groups = stack, groups
        return stack.times(rows, groups, backward=False)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.stack.times(gradient.contiguous(), context.groups, backward=True), None, None


def add_stack(experts: Any, projection: Projection) -> ExpertStack:
    if not hasattr(experts, "stacks"):
        experts.stacks = torch.nn.ModuleList()
    experts.stacks.append(stack := ExpertStack(projection, architecture.is_transposed(experts)))
    return stack


def layers(model: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each layer's experts, after the module that its block calls for them, which may be PEFT's wrapper."""
    for parent in model.modules():
        for outer in () if isinstance(parent, ParamWrapper) else parent.children():
            experts = outer.get_base_layer() if isinstance(outer, ParamWrapper) else outer
            if architecture.is_experts(experts) and hasattr(experts, "stacks"):
                yield outer, experts


def take_over(adapted: Any) -> None:
    """Compute the experts from their stacks. PEFT has made its wrappers, so the placeholders are parameters no more."""
    for outer, experts in list(layers(adapted)):
        wrappers = {each.parameter_name: each for each in outer.modules() if isinstance(each, ParamWrapper)}
        for stack in experts.stacks:
            name = stack.projection.name.rpartition(".")[2]
            placeholder = getattr(experts, name).data
            delattr(experts, name)
            setattr(experts, name, placeholder)  # PEFT's wrapper still asks for its dtype
        outer.forward = functools.partial(_UNCOMPILED, experts, wrappers)


def _forward(
    experts: Any,
    wrappers: dict[str, Any],
    hidden_states: Tensor,
    top_k_index: Tensor | None = None,
    top_k_weights: Tensor | None = None,
) -> Tensor:
    widening, narrowing = experts.stacks
    count, dtype, device = widening.projection.experts, experts.down_proj.dtype, hidden_states.device
    if top_k_index is None:  # Llama 4 gives every expert its own weighted copy of every token
        rows, chosen = hidden_states.to(dtype), torch.arange(count, device=device)
        chosen = chosen.repeat_interleave(len(rows) // count)
    else:
        chosen, order = top_k_index.flatten().sort(stable=True)
        rows = hidden_states.to(dtype).index_select(0, order // top_k_index.shape[-1])
    groups = Groups(torch.searchsorted(chosen, torch.arange(count, device=device), right=True, out_int32=True))

    def project(rows: Tensor, stack: ExpertStack) -> Tensor:
        name = stack.projection.name.rpartition(".")[2]
        outputs = _StackProduct.apply(rows, stack, groups)
        if (bias := getattr(experts, f"{name}_bias", None)) is not None:
            outputs = outputs + bias.index_select(0, chosen)
        if wrapper := wrappers.get(name):
            left, right, scale = wrapper.get_delta_factors(wrapper.active_adapters[0])
            down, up = (left, right) if stack.is_transposed else (right.mT, left.mT)
            dropped = wrapper.lora_dropout[wrapper.active_adapters[0]](rows)
            outputs = outputs.add(stack.product(stack.product(dropped, down, groups), up, groups), alpha=scale)
        return outputs

    outputs = project(_activated(experts, project(rows, widening)).to(dtype), narrowing)
    if top_k_index is not None and top_k_weights is not None:
        by_token = outputs.index_select(0, order.argsort()).unflatten(0, (-1, top_k_index.shape[-1]))
        outputs = torch.bmm(top_k_weights.to(dtype).view(len(by_token), 1, -1), by_token)[:, 0]
    return outputs.to(hidden_states.dtype)


_UNCOMPILED = torch.compiler.disable(_forward)  # each pass's groups would be compiled afresh


def _activated(experts: Any, wide: Tensor) -> Tensor:
    if not getattr(experts, "has_gate", True):
        return experts.act_fn(wide)
    if hasattr(experts, "_apply_gate"):
        return experts._apply_gate(wide)  # noqa: SLF001 (each of transformers' own ways to run experts calls it)
    gate, up = wide.chunk(2, dim=-1)
    return experts.act_fn(gate) * up
