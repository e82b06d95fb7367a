"""Multiplies by all of a layer's experts in one grouped product, where a loop launches a kernel for each."""

from typing import Any

from torch import Tensor
from torch.nn.functional import grouped_mm, pad

from qlorajob_trainer.models.experts import ExpertStack, Groups
from qlorajob_trainer.models.patches import Patches

_ALIGNMENT_BYTES = 16


def use_for_experts(model: Any, patches: Patches) -> None:
    for stack in model.modules():
        if isinstance(stack, ExpertStack):
            patches.set(stack, "product", product)


def product(rows: Tensor, matrices: Tensor, groups: Groups) -> Tensor:
    """The kernel needs aligned rows, which an adapter of a low rank lacks, and which B's layout hides."""
    _, inputs, outputs = matrices.shape
    more_inputs, more_outputs = (-width % (_ALIGNMENT_BYTES // rows.element_size()) for width in (inputs, outputs))
    if more_inputs or more_outputs:
        rows, matrices = pad(rows, (0, more_inputs)), pad(matrices, (0, more_outputs, 0, more_inputs))
    if not matrices.mT.is_contiguous():
        matrices = matrices.contiguous()
    results = grouped_mm(rows.contiguous(), matrices, offs=groups.ends)
    return results[:, :outputs] if more_outputs else results
