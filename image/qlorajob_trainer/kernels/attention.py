"""Attention whose memory is linear in the tokens: over a packed row within each example alone, or over padded rows."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from qlorajob_trainer.data.collation import Packing
from qlorajob_trainer.models.patches import Unsuitable

PADDED, BY_EXAMPLE, VARIABLE_LENGTH = "qlorajob_padded", "qlorajob_by_example", "qlorajob_variable_length"

_VARLEN_HAS_GROUPS = "enable_gqa" in inspect.signature(varlen_attn).parameters  # not in torch 2.11


def _ungrouped(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Repeat each key and value head for its group of queries.

    Of torch's GPU kernels only flash attention takes groups. On a T4 or in fp32, the fallback keeps every score.
    """
    group = query.shape[1] // key.shape[1]
    return query, repeat_kv(key, group), repeat_kv(value, group)


def _sdpa(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    without_groups = types.SimpleNamespace(is_causal=getattr(module, "is_causal", True))
    return sdpa_attention_forward(without_groups, *_ungrouped(query, key, value), attention_mask, **options)[0], None


def _by_example(module: Any, query: Tensor, key: Tensor, value: Tensor, packing: Packing, **options: Any) -> Tensor:
    window, longest = options.get("sliding_window"), max(packing.lengths)
    band = None
    if window and window < longest:
        band = torch.ones(longest, longest, dtype=torch.bool, device=query.device).tril_().triu_(1 - window)
    outputs = []
    for queries, keys, values in zip(*(each.split(packing.lengths, 2) for each in (query, key, value)), strict=True):
        length = queries.shape[2]
        mask = band[None, None, :length, :length] if band is not None and length > (window or 0) else None
        outputs.append(_sdpa(module, queries, keys, values, mask, **options)[0])
    return torch.cat(outputs, dim=1)


def _variable_length(_: Any, query: Tensor, key: Tensor, value: Tensor, packing: Packing, **options: Any) -> Tensor:
    """Attend with torch's own flash attention, in one kernel for the whole row."""
    window, longest = options.get("sliding_window"), max(packing.lengths)
    # transformers counts a token itself in its window, and the kernel only those before it.
    settings = {"scale": options.get("scaling"), "window_size": (window - 1 if window and window < longest else -1, 0)}
    if _VARLEN_HAS_GROUPS:
        settings["enable_gqa"] = query.shape[1] != key.shape[1]
    else:
        query, key, value = _ungrouped(query, key, value)
    # Embeddings that are trained whole are in fp32, and so is all that follows from them outside a product.
    dtype = torch.get_autocast_dtype(query.device.type) if torch.is_autocast_enabled(query.device.type) else value.dtype
    query, key, value = (each.squeeze(0).transpose(0, 1).to(dtype) for each in (query, key, value))
    return varlen_attn(query, key, value, packing.bounds, packing.bounds, longest, longest, **settings)[None]


def _over_the_row(attend: Callable[..., Tensor]) -> Any:
    def attention(
        module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, packing: Packing, **options: Any
    ) -> tuple[Tensor, None]:
        if attention_mask is not None:
            raise Unsuitable("the model makes an attention mask of its own")
        if packing.unshared is None:
            return attend(module, query, key, value, packing, **options), None
        whole = (each.transpose(1, 2).index_select(1, packing.unshared).transpose(1, 2) for each in (query, key, value))
        return attend(module, *whole, packing, **options).index_select(1, packing.kept), None

    return torch.compiler.disable(attention)  # each pass's lengths would be compiled afresh


AttentionInterface.register(PADDED, _sdpa)
AttentionMaskInterface.register(PADDED, sdpa_mask)
# transformers makes no mask for an implementation that it has no mask function for.
AttentionInterface.register(BY_EXAMPLE, _over_the_row(_by_example))
AttentionInterface.register(VARIABLE_LENGTH, _over_the_row(_variable_length))
