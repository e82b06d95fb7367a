"""Liger's Triton kernels for norms, gated activations, rotary embeddings and the cross-entropy.

Liger's own patching goes by a model's name, cannot be undone, and also replaces experts with kernels that compute
gradients for frozen weights. Here a kernel replaces only code that is the same as the code that it was written for.
Liger is imported on use, since only the CUDA image has it.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm, apply_rotary_pos_emb
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm

from qlorajob_trainer.models.patches import Patches, Unsuitable

# For each kind of norm: what is added to its weight, and Liger's name for the point at which it leaves fp32.
_NORMS = {LlamaRMSNorm: (0.0, "llama"), GemmaRMSNorm: (1.0, "gemma"), Olmo2RMSNorm: (0.0, "gemma")}
_WIDEST_BLOCK = 2**15
_NO_TARGET = -100


def fuse_norms(model: Any, patches: Patches) -> None:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    def forward(norm: Any, offset: float, casting: str, hidden: Tensor) -> Tensor:
        epsilon = norm.variance_epsilon if hasattr(norm, "variance_epsilon") else norm.eps
        # Not in place: where a norm's output joins the residual stream, its gradient is needed again.
        return LigerRMSNormFunction.apply(hidden, norm.weight, epsilon, offset, casting, False)

    norms = [(norm, kind) for kind in _NORMS for norm in _copies_of(kind, model) if not norm.weight.requires_grad]
    if not norms:
        raise Unsuitable("the model has no norm that the kernel was written for")
    for norm, kind in norms:
        patches.set(norm, "forward", functools.partial(forward, norm, *_NORMS[kind]))


def fuse_gated_activations(model: Any, patches: Patches) -> None:
    from liger_kernel.ops.geglu import LigerGELUMulFunction
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    def forward(mlp: Any, kernel: Any, hidden: Tensor) -> Tensor:
        return mlp.down_proj(kernel.apply(mlp.gate_proj(hidden), mlp.up_proj(hidden)))

    kernels = {type(ACT2FN["silu"]): LigerSiLUMulFunction, type(ACT2FN["gelu_pytorch_tanh"]): LigerGELUMulFunction}
    mlps = [mlp for mlp in _copies_of(LlamaMLP, model) if type(mlp.act_fn) in kernels]
    if not mlps:
        raise Unsuitable("the model has no feed-forward layer that the kernel was written for")
    for mlp in mlps:
        patches.set(mlp, "forward", functools.partial(forward, mlp, kernels[type(mlp.act_fn)]))


def fuse_rotary_embedding(model: Any, patches: Patches) -> None:
    """Replace the rotary embedding. It is a function in the model's source file, so it is replaced there."""
    from liger_kernel.ops.rope import LigerStridedRopeFunction

    def rotate(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> tuple[Tensor, Tensor]:
        if unsqueeze_dim != 1 or cos.shape != (1, *query.shape[2:]):  # the kernel takes one table for all rows
            return tuple(apply_rotary_pos_emb(query, key, cos, sin, unsqueeze_dim))
        query, key = (each.transpose(1, 2) for each in (query, key))
        query, key = LigerStridedRopeFunction.apply(query, key, cos[0], sin[0], query.shape[-1], 1)
        return query.transpose(1, 2), key.transpose(1, 2)

    files = {sys.modules[type(module).__module__] for module in model.modules()}
    suitable = [file for file in files if _rotates_like_llama(vars(file).get("apply_rotary_pos_emb"))]
    if not suitable:
        raise Unsuitable("the model has no rotary embedding that the kernel was written for")
    for file in suitable:
        patches.set(file, "apply_rotary_pos_emb", rotate)


def cross_entropy(logits: Tensor, targets: Tensor, cap: float | None, with_gradient: bool) -> Tensor:
    """Return each row's loss. The kernel is launched directly, as Liger's function waits for the GPU three times."""
    from liger_kernel.ops.cross_entropy import liger_cross_entropy_kernel

    rows, vocabulary = logits.shape
    # Gathered only for its bounds check. The kernel has none, and would write into the next row.
    losses = logits.gather(1, targets[:, None])[:, 0].float()
    liger_cross_entropy_kernel[(rows,)](
        X_ptr=logits,
        X_stride=logits.stride(0),
        Y_ptr=targets,
        Y_stride=targets.stride(0),
        loss_ptr=losses,
        loss_stride=losses.stride(0),
        n_cols=vocabulary,
        ignore_index=_NO_TARGET,
        reduction="sum",
        softcap=cap,
        HAS_SOFTCAPPING=cap is not None,
        HAS_GRADIENTS=with_gradient,
        BLOCK_SIZE=min(_WIDEST_BLOCK, 1 << (vocabulary - 1).bit_length()),
        num_warps=32,
        # What it offers besides is turned off.
        **dict.fromkeys(("weight_ptr", "z_loss_ptr", "token_accuracy_ptr", "predicted_tokens_ptr")),
        **dict.fromkeys(("token_accuracy_stride", "predicted_tokens_stride", "n_non_ignore"), 0),
        **dict.fromkeys(("sum_non_ignore_weight", "weight_sum", "lse_square_scale", "label_smoothing"), 0.0),
        **dict.fromkeys(("RETURN_Z_LOSS", "RETURN_TOKEN_ACCURACY", "RETURN_PREDICTED_TOKENS", "HAS_WEIGHT"), False),
    )
    return losses


def _copies_of(original: type, model: Any) -> list[Any]:
    """Find the modules whose code is the original's. transformers copies a layer into each family that uses it.

    Their outputs would not tell: a clamp, for one, shows only on values that a trial may never reach.
    """
    code = _code_of(original)
    return [module for module in model.modules() if _code_of(type(module)) == code]


def _code_of(kind: type) -> list[tuple[Any, ...]]:
    methods = (getattr(getattr(kind, name, None), "__code__", None) for name in ("forward", "_norm"))
    return [(code.co_code, code.co_names, code.co_consts) for code in methods if code]


def _rotates_like_llama(function: Any) -> bool:
    """Compare a rotary embedding with Llama's. It is linear in the queries and keys, so one random input tells."""
    query, key, cos, sin = torch.rand(4, 1, 2, 3, 8, generator=torch.Generator().manual_seed(0))
    inputs = (query, key, cos[:, 0], sin[:, 0])
    try:
        return bool(torch.allclose(torch.stack(function(*inputs)), torch.stack(apply_rotary_pos_emb(*inputs))))
    except (TypeError, IndexError, RuntimeError):  # there is none, or it takes other arguments
        return False
