"""Lets code that is no strategy's handle weights that a strategy may have sharded."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor


def local(weight: Tensor) -> Tensor:
    """Return the part of a weight, or of a gradient, that this rank holds. It shares that memory."""
    if isinstance(weight, DTensor):
        return weight.detach().to_local()
    return getattr(weight, "ds_tensor", weight).detach()


def abandon_pass(model: Any, whole_pass: Callable[[], object]) -> None:
    """Have FSDP forget a pass that an error has cut short. In torch 2.11 only the end of another pass does that."""
    if isinstance(model, FSDPModule):
        getattr(model, "reset_iter_state", whole_pass)()
