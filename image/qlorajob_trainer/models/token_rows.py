"""Finds the tokens that a base model has never been trained on, and trains their rows of the embedding and the head.

Pre-training never sees a chat's markers, so it leaves their rows all alike, or at zero. LoRA changes only the hidden
state, and no hidden state can make one of two equal rows the likelier: such a model would never learn to stop.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.utils import TrainableTokensWrapper
from torch import Tensor

from qlorajob.api.spec import Lora

TokenRows = dict[str, list[int]]
"""The tokens to train, by the name of the layer that has their rows."""
DELTA = "token_adapter.trainable_tokens_delta"
"""How the key of a layer's trained rows ends in a saved adapter."""

# The nearest other row to <|im_end|> is 0.014 of its length away in SmolLM2-135M, and 0.136 in its Instruct version.
_ALIKE_WITHIN = 0.05
_DEAD_BELOW = 1e-3
_ROWS_AT_ONCE = 4096


def untrained(model: Any, lora: Lora, used: Sequence[int], supervised: Sequence[int]) -> TokenRows:
    """Return the untrained ones of the `used` tokens, if the model must write one of them or cannot read one."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    are_tables = type(head) is torch.nn.Linear and isinstance(embedding, torch.nn.Embedding)
    if model.config.is_encoder_decoder or not (are_tables and used):
        return {}
    names = {module: name for name, module in model.named_modules()}
    adapted = tuple(f".{name}" for name in (*lora.modules_to_save, *lora.target_modules))
    frozen = [layer for layer in (embedding, head) if not f".{names[layer]}".endswith(adapted)]
    if head.weight is embedding.weight:
        frozen = frozen[:1] if frozen[1:] else []  # PEFT ties the head's rows to the embedding's
    found = {layer: _untrained_rows(layer.weight, used) for layer in frozen}
    unwritable = found.get(embedding if head.weight is embedding.weight else head, [])
    read = [token for token in used if token != embedding.padding_idx]  # a model is trained with zeros for that one
    is_unreadable = embedding in found and bool(_are_dead(embedding.weight[read], embedding.weight).any())
    if not (is_unreadable or set(unwritable).intersection(supervised)):
        return {}
    return {names[layer]: tokens for layer, tokens in found.items() if tokens}


def revive(adapted: Any) -> None:
    """Start an embedding of zeros from the mean. A norm would multiply its gradient until clipping stops all else."""
    for layer in (layer for layer in _layers(adapted) if isinstance(layer.base_layer, torch.nn.Embedding)):
        (rows,), table = layer.trainable_tokens_delta.values(), layer.base_layer.weight
        rows.data[_are_dead(rows.data, table)] = _some_rows(table).mean(0).to(rows.dtype)


def spare_memory(adapted: Any) -> None:
    """Replace PEFT's forward pass, which copies the whole table and computes a gradient for all of it."""
    for layer in _layers(adapted):
        (tokens,) = layer.token_indices.values()
        forward = _embedded if isinstance(layer.base_layer, torch.nn.Embedding) else _logits
        layer.forward = functools.partial(forward, layer, torch.tensor(tokens, device=layer.base_layer.weight.device))


def frozen_part(head: Any) -> Any:
    """Return the layer below a head's trained rows, or the head itself if it has none."""
    return head.token_adapter.base_layer if isinstance(head, TrainableTokensWrapper) else head


def trained_logits(head: Any, hidden: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return the tokens whose rows of the head are trained, and their logits. `spare_memory` must have been called."""
    # As a call of the module, since ZeRO-3 gathers the rows only for that and for its backward pass.
    return head.token_adapter(hidden, only_trained=True) if isinstance(head, TrainableTokensWrapper) else None


def _layers(adapted: Any) -> list[Any]:
    return [module for module in adapted.modules() if isinstance(module, TrainableTokensLayer)]


def _logits(layer: Any, tokens: Tensor, hidden: Tensor, only_trained: bool = False) -> Tensor | tuple[Tensor, Tensor]:
    base, (name,) = layer.base_layer, layer.token_indices
    own = hidden @ layer.trainable_tokens_delta[name].to(hidden.dtype).T
    own = own if base.bias is None else own + base.bias[tokens]
    if only_trained:
        return tokens, own
    result: Tensor = base(hidden)
    return result.index_copy(-1, tokens, own.to(result.dtype))


def _embedded(layer: Any, tokens: Tensor, inputs: Tensor) -> Tensor:
    base, (name,) = layer.base_layer, layer.token_indices
    result, rows = base(inputs), layer.trainable_tokens_delta[name]
    matches = inputs[..., None] == tokens
    scale = getattr(base, "embed_scale", 1.0)  # Gemma's embedding multiplies its rows
    return torch.where(matches.any(-1, keepdim=True), (rows[matches.int().argmax(-1)] * scale).to(result.dtype), result)


def _untrained_rows(table: Tensor, tokens: Sequence[int]) -> list[int]:
    rows = table[list(tokens)].float()
    reach = _ALIKE_WITHIN * rows.norm(dim=1, keepdim=True)
    alike = sum((torch.cdist(rows, part.float()) <= reach).sum(1) for part in table.split(_ROWS_AT_ONCE))
    is_untrained = (alike > 1) | _are_dead(rows, table)  # each row is like itself
    return [token for token, found in zip(tokens, is_untrained.tolist(), strict=True) if found]


def _are_dead(rows: Tensor, table: Tensor) -> Tensor:
    return rows.float().norm(dim=1) < _DEAD_BELOW * _some_rows(table).norm(dim=1).median()


def _some_rows(table: Tensor) -> Tensor:
    return table.detach()[:: -(-len(table) // _ROWS_AT_ONCE)].float()
