"""Lays a starting adapter over the base model's layers, without weights, and fails unless it fits them exactly.

PEFT itself interprets the config, so that a pattern or a list of layers selects what it did when the adapter was made.
"""

import hashlib
import json
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora.layer import ParamWrapper
from peft.tuners.trainable_tokens import TrainableTokensLayer
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from qlorajob.sizing.targets import ends_in
from qlorajob_trainer.models import adapter, adapter_config, architecture, starting_adapter
from qlorajob_trainer.models.adapter_config import AdapterConfig
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.starting_adapter import KEY_PREFIX, StartingAdapter
from qlorajob_trainer.models.tables import Tables

_AS_SAVED = {"lora_alpha", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
# After a resize PEFT saves all that lies in the embedding and the head: their frozen weights, and copies of the rest.
_FROZEN = re.compile(r"(?:token_adapter\.)?(?:base_layer\.)?(weight|bias)")
_COPY = re.compile(r"(original_module|modules_to_save|token_adapter\.trainable_tokens_\w+)(\..+)?")


class _Misfit(Exception):
    """Says what is wrong with the adapter, in words that follow its title."""


def read(folder: Path, title: str, config: AdapterConfig, base: ModelInfo, notes: list[str]) -> StartingAdapter:
    """Describe the adapter in `folder`. `base` has the adapter's tokenizer already, and rows for all its tokens."""
    skeleton, tensors = architecture.skeleton(base), starting_adapter.tensors_in(folder, title)
    tables, paths = Tables.of(skeleton), [path for path, _ in skeleton.named_modules()]
    linear = {each.weight for each in architecture.projections(skeleton, base.recipe) if not each.experts}
    rows = len(skeleton.get_input_embeddings().weight)
    whole = [name for name in config.modules_to_save or () if any(ends_in(path, [name]) for path in paths)]
    try:
        adapted = _adapted(skeleton, config, base)
        _require_mergeable(layers := adapter.layers(adapted), linear)
        if config.ensure_weight_tying and any(name in layers or ends_in(name, whole) for name in tables.names):
            raise _Misfit("has ensure_weight_tying with an adapted embedding or head, which the trainer cannot follow")
        trained_rows = _trained_rows(adapted, tables, whole, base)
        frozen = _match(_converted(tensors, adapted), adapted, tables, base)
        notes += _other_sizes(tensors, tables, rows, base)
        notes += _lost_rows(tensors, tables, trained_rows, base)
    except _Misfit as error:
        raise adapter_config.refusal(title, str(error)) from error.__cause__
    made = adapted.active_peft_config
    settings = config.model_dump(include=_AS_SAVED) | {
        "target_parameters": sorted(made.target_parameters or ()) or None,
        "rank_pattern": made.rank_pattern,
        "alpha_pattern": made.alpha_pattern,
    }
    digest = _digest(folder, config, base)
    return StartingAdapter(title, folder, config, digest, settings, frozenset(layers), whole, trained_rows, frozen)


def _adapted(skeleton: Any, config: AdapterConfig, base: ModelInfo) -> Any:
    if config.task_type not in (None, task := adapter.task_of(base)):
        raise _Misfit(f"has task_type: {config.task_type}, and the training of {base.title} needs {task}")
    settings = config.model_dump(exclude={"base_model_name_or_path", "task_type"}, exclude_none=True)
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):  # each is checked here, or comes again
            return get_peft_model(skeleton, LoraConfig(task_type=task, **settings))
    except (ValueError, TypeError, IndexError, re.error) as error:
        raise _Misfit(f"cannot be put on {base.title}, as PEFT says: {' '.join(str(error).split())[:300]}") from error


def _require_mergeable(layers: dict[str, Any], linear: set[str]) -> None:
    for path, layer in layers.items():
        if isinstance(layer, ParamWrapper):
            if path in linear:
                raise _Misfit(f"has the linear layer's {path} among its target_parameters, which cannot be quantised")
        elif not isinstance(inner := layer.get_base_layer(), torch.nn.Linear | torch.nn.Embedding | Conv1D):
            raise _Misfit(f"adapts {path}, which is a {type(inner).__name__}; the trainer adapts only linear layers")


def _trained_rows(adapted: Any, tables: Tables, whole: list[str], base: ModelInfo) -> dict[str, list[int]]:
    rows = {
        path.removesuffix(".token_adapter"): list(layer.token_indices[adapted.active_adapter])
        for path, layer in adapted.get_base_model().named_modules()
        if isinstance(layer, TrainableTokensLayer) and not layer.tied_adapter
    }
    if other := rows.keys() - tables.names:
        raise _Misfit(f"has trainable_token_indices for {min(other)}, which is neither the embedding nor the head")
    if tables.are_tied and tables.head in rows and not ends_in(tables.embedding, whole):
        raise _Misfit("has other trainable_token_indices for the head than for the embedding, which it is tied to")
    if any(len(set(tokens)) < len(tokens) for tokens in rows.values()):
        raise _Misfit("names a token twice in its trainable_token_indices")
    if unknown := {token for tokens in rows.values() for token in tokens} - {*base.tokenizer.get_vocab().values()}:
        advice = "save the tokenizer that it was trained with in its folder"
        raise _Misfit(f"trains the row {min(unknown)}, for which the tokenizer has no token; {advice}")
    return rows


def _converted(tensors: dict[str, Tensor], adapted: Any) -> dict[str, Tensor]:
    if broken := next((key for key, tensor in tensors.items() if not tensor.isfinite().all()), None):
        raise _Misfit(f"is broken: its {broken.removeprefix(KEY_PREFIX)} is not finite")
    try:
        return adapter.as_loaded(tensors, adapted)
    except (ValueError, RuntimeError) as error:
        raise _Misfit(f"has tensors that PEFT cannot convert for this model: {error}") from error


def _match(saved: dict[str, Tensor], adapted: Any, tables: Tables, base: ModelInfo) -> dict[str, str]:
    """Require a tensor for each trained weight, and a use for each tensor. Return the keys of the frozen ones."""
    wanted = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    shapes, frozen = {key: weight.shape for key, weight in wanted.items()}, {}
    misfit = f"was trained on another base model than {base.title}, or its config is not its own"
    for key in sorted(saved.keys() - wanted.keys()):
        table, part = _in_table(key, tables)
        layer = adapted.get_base_model().get_submodule(table)
        if (found := _FROZEN.fullmatch(part)) and (weight := getattr(layer, found[1], None)) is not None:
            frozen[f"{table}.{found[1]}"], shapes[key] = key, weight.shape
        elif not (_COPY.fullmatch(part) and hasattr(layer, part.partition(".")[0])):
            raise _Misfit(f"{misfit}: the model has no place for its {key.removeprefix(KEY_PREFIX)}")
    for key, shape in shapes.items():
        if key not in saved:
            raise _Misfit(f"{misfit}: it lacks {key.removeprefix(KEY_PREFIX)}")
        first = 1 if _FROZEN.fullmatch(_in_table(key, tables)[1]) else 0  # a whole table may have been resized
        if saved[key].ndim != len(shape) or saved[key].shape[first:] != shape[first:]:
            found_shapes = f"has the shape {list(saved[key].shape)}, where the model needs {list(shape)}"
            raise _Misfit(f"{misfit}: its {key.removeprefix(KEY_PREFIX)} {found_shapes}")
    return frozen


def _other_sizes(tensors: dict[str, Tensor], tables: Tables, rows: int, base: ModelInfo) -> list[str]:
    """Compare the rows of the tables that were saved whole with the model's. Only unused rows may be more or fewer."""
    sizes = {len(tensor) for key, tensor in tensors.items() if _FROZEN.fullmatch(_in_table(key, tables)[1])}
    tokens = max(base.tokenizer.get_vocab().values()) + 1
    if not (size := next(iter(sizes - {rows}), None)):
        return []
    counts = f"{size:,} rows in its embedding or head, where the model has {rows:,}"
    if size < min(tokens, rows):
        raise _Misfit(f"was trained on another base model than {base.title}: it has {counts}")
    if size > max(rows, tokens) and not base.own_tokens:
        raise _Misfit(f"has {counts}, and no tokenizer that names the new tokens; save that tokenizer in its folder")
    effect = (
        "The difference belongs to no token, so the model keeps its own size, and probabilities may differ a little."
    )
    return [f"The starting adapter has {counts}. {effect}"]


def _lost_rows(tensors: dict[str, Tensor], tables: Tables, rows: dict[str, list[int]], base: ModelInfo) -> list[str]:
    """Warn of added tokens whose rows were never saved. PEFT does not notice that a multimodal model was resized."""
    added = {
        at for at in base.tokenizer.convert_tokens_to_ids(list(base.own_tokens)) if at >= (base.grown_from or 2**63)
    }
    parts = {key: _in_table(key, tables) for key in tensors}
    sizes = {table: len(tensors[key]) for key, (table, part) in parts.items() if _FROZEN.fullmatch(part)}
    names = tables.names[:1] if tables.are_tied else tables.names
    lost = sorted({at for name in names for at in added.difference(rows.get(name, ())) if at >= sizes.get(name, 0)})
    if not lost:
        return []
    tokens = f"{len(lost):,} of its added tokens, such as {base.tokenizer.convert_ids_to_tokens(lost[0])}"
    return [f"The starting adapter lacks rows of the embedding or the head for {tokens}. Those are learnt afresh."]


def _in_table(key: str, tables: Tables) -> tuple[str, str]:
    """Split a key into the table that it lies in and the rest. Both are empty for any other key."""
    table = next((name for name in tables.names if key.startswith(f"{KEY_PREFIX}{name}.")), "")
    return table, key.removeprefix(f"{KEY_PREFIX}{table}.") if table else ""


def _digest(folder: Path, config: AdapterConfig, base: ModelInfo) -> str:
    """Hash the weights, the settings and the tokens. Outputs store this, so it must never change for an adapter."""
    settings = config.model_dump(exclude={"base_model_name_or_path", "revision"}, exclude_defaults=True)
    unordered = ("target_modules", "exclude_modules", "target_parameters", "modules_to_save")  # PEFT saves sets
    settings |= {key: sorted(value) for key in unordered if isinstance(value := settings.get(key), list)}
    with starting_adapter.weights_file(folder).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([settings, base.tokenizer.get_added_vocab(), base.stop_tokens], sort_keys=True).encode())
    return digest.hexdigest()
