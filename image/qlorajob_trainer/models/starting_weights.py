"""Puts the starting adapter's tensors, and the first values of added tokens, into a model that has a new adapter."""

from typing import Any

import torch
from peft import get_peft_model_state_dict
from torch import Tensor

from qlorajob_trainer.models import adapter, adapter_config, starting_adapter
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.starting_adapter import KEY_PREFIX, StartingAdapter
from qlorajob_trainer.models.tables import Tables
from qlorajob_trainer.models.token_rows import DELTA

# Either copy of a frozen table may have been rounded to 16 bits.
_ROUNDING: dict[str, Any] = {"rtol": 2**-7, "atol": 1e-7}
_MOST_CHANGED_ROWS = _ROWS_AT_ONCE = 4096


def rows_needed(model: Any, base: ModelInfo) -> dict[str, set[int]]:
    """Return the rows of each table that the base model's files do not give, and that the adapter must hold."""
    tables = Tables.of(model)
    grown = range(base.grown_from, base.config.get_text_config().vocab_size) if base.grown_from else ()
    rows = {name: {*base.new_tokens, *grown} for name in tables.names}
    if start := base.adapter:
        for name, tokens in (*start.rows.items(), *_changed_rows(model, tables, start, base).items()):
            rows[name].update(tokens)
    return rows


def load(adapted: Any, base: ModelInfo) -> None:
    # These are detached, and share the parameters' memory.
    # PEFT's own loader would pass over a key that it does not find.
    own, tables = get_peft_model_state_dict(adapted, save_embedding_layers=False), Tables.of(adapted.get_base_model())
    rows: dict[str, list[int]] = adapted.active_peft_config.trainable_token_indices or {}
    if start := base.adapter:
        saved = adapter.as_loaded(starting_adapter.tensors_in(start.folder, start.title), adapted)
        for key, weight in own.items():
            if key.endswith(DELTA):
                name = key.removeprefix(KEY_PREFIX).removesuffix(f".{DELTA}")
                _load_rows(weight, rows[name], name, start, saved)
            else:
                count = min(len(weight), len(saved[key]))  # only a whole table's can differ
                weight[:count] = saved[key][:count]
    for name in tables.names if base.new_tokens else ():
        if name in rows:
            table = adapted.get_base_model().get_submodule(name).token_adapter.base_layer.weight
            _start_new_rows(own[f"{KEY_PREFIX}{name}.{DELTA}"], rows[name], table, base)
        elif (whole := own.get(f"{KEY_PREFIX}{name}.weight")) is not None:
            _start_new_rows(whole, list(range(len(whole))), whole, base)


def _load_rows(delta: Tensor, tokens: list[int], name: str, start: StartingAdapter, saved: dict[str, Tensor]) -> None:
    """Take each row from the starting adapter's trained rows, or else from its copy of the table."""
    found: dict[int, Tensor] = {}
    if key := start.frozen.get(f"{name}.weight"):
        found |= {token: saved[key][token] for token in tokens if token < len(saved[key])}
    if name in start.rows:
        found |= dict(zip(start.rows[name], saved[f"{KEY_PREFIX}{name}.{DELTA}"], strict=True))
    position = {token: at for at, token in enumerate(tokens)}
    for token, row in found.items():
        delta[position[token]] = row


def _start_new_rows(trained: Tensor, tokens: list[int], table: Tensor, base: ModelInfo) -> None:
    """Start each added token from the mean of the pieces that its text had. `trained` holds the rows of `tokens`."""
    position = {token: at for at, token in enumerate(tokens)}
    for token, pieces in base.new_tokens.items():
        if rows := [trained[position[each]] if each in position else table[each].float() for each in pieces]:
            trained[position[token]] = torch.stack(rows).mean(0)


def _changed_rows(model: Any, tables: Tables, start: StartingAdapter, base: ModelInfo) -> dict[str, list[int]]:
    """Find where the frozen tables that PEFT has saved differ from the base model's, as they do after a resize."""
    saved, changed = starting_adapter.tensors_in(start.folder, start.title) if start.frozen else {}, {}
    for name, key in start.frozen.items():
        layer, _, kind = name.rpartition(".")
        own = model.get_parameter(name).detach()
        tokens = [token for token in _differing(saved[key], own) if token not in base.new_tokens]
        old = [token for token in tokens if token < (base.grown_from or len(own))]
        if len(old) > min(_MOST_CHANGED_ROWS, len(own) // 2):
            problem = f"{len(old):,} rows of the {name} that it holds are not that model's"
            cause = f"was trained on another base model than {base.title}, or trained {layer} without modules_to_save"
            raise adapter_config.refusal(start.title, f"{cause}: {problem}")
        if kind == "bias" and not torch.allclose(saved[key][tokens].float(), own[tokens].float().cpu(), 2**-7, 1e-2):
            raise adapter_config.refusal(start.title, f"has changed {name}, which only modules_to_save can keep")
        if kind == "weight":
            changed[layer] = tokens
    pair = [saved[start.frozen[f"{name}.weight"]] for name in changed]
    if tables.are_tied and pair[1:] and _differing(*pair):
        raise adapter_config.refusal(
            start.title, f"holds an embedding and a head that differ, and {base.title} ties them"
        )
    return changed


def _differing(one: Tensor, other: Tensor) -> list[int]:
    count = min(len(one), len(other))
    parts = zip(*(each[:count].reshape(count, -1).split(_ROWS_AT_ONCE) for each in (one, other)), strict=True)
    same = torch.cat([torch.isclose(a.float().cpu(), b.float().cpu(), **_ROUNDING).all(1) for a, b in parts])
    return list((~same).nonzero().flatten().tolist())
