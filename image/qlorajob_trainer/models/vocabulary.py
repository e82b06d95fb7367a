"""Gives the base model the tokenizer of a starting adapter, adds tokens to it, and makes room for their rows."""

import copy
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AddedToken, AutoTokenizer

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config, adapter_files, architecture
from qlorajob_trainer.models.base_model import ModelInfo

_FIELD = "spec.model.addTokens"


def of_adapter(base: ModelInfo, folder: Path, title: str, template: str | None) -> ModelInfo:
    """Take over an adapter's tokenizer, stop tokens and chat template. The spec's own `template` comes first."""
    has_tokenizer = any((folder / name).is_file() for name in adapter_files.VOCABULARY_FILES)
    try:
        tokenizer = _tokenizer_in(folder, base) if has_tokenizer else base.tokenizer
        own = _template_in(folder, _json_in(folder, "tokenizer_config.json").get("chat_template"))
        stops = _json_in(folder, "generation_config.json").get("eos_token_id")
    except Exception as error:  # the tokenizers library raises no narrower class
        problem = f"has a tokenizer or a generation config that cannot be read: {' '.join(str(error).split())[:300]}"
        raise Diagnosed(Reason.TOKENIZER_MISCONFIGURED, f"spec.model.adapter: {title} {problem}") from error
    tokenizer.chat_template = template or own or base.tokenizer.chat_template
    before, after = base.tokenizer.get_vocab(), tokenizer.get_vocab()
    renamable = base.tokenizer.get_added_vocab()  # people give reserved tokens names of their own
    if moved := [token for token, at in before.items() if after.get(token) != at and token not in renamable]:
        problem = f"its tokenizer gives {min(moved)!r} and {len(moved) - 1:,} more tokens other numbers"
        raise adapter_config.refusal(title, f"was trained on another base model than {base.title}: {problem}")
    stops = [] if stops is None else stops if isinstance(stops, list) else [stops]
    stops, generation = list(dict.fromkeys([*stops, *base.stop_tokens])), base.generation_config
    if set(stops) - set(base.stop_tokens):
        generation = generation | {"eos_token_id": stops, "_from_model_config": False}
    new = {token: at for token, at in after.items() if token not in before}
    taken = dataclasses.replace(base, tokenizer=tokenizer, generation_config=generation, own_tokens=tuple(sorted(new)))
    return _with_rows_for(taken, list(new.values()), "spec.model.adapter")


def with_tokens(base: ModelInfo, tokens: Sequence[str], warnings: list[str]) -> ModelInfo:
    """Add the tokens that the tokenizer lacks. They are not special, so text produces them and decoding shows them."""
    tokenizer, known = copy.deepcopy(base.tokenizer), base.tokenizer.get_vocab()
    asked = [token for token in dict.fromkeys(tokens) if token not in base.own_tokens]
    pieces = {token: tokenizer.encode(token, add_special_tokens=False) for token in asked}
    present = [token for token in asked if _is_one_token(tokenizer, token, pieces[token], known)]
    if present:
        listed = ", ".join(map(repr, present[:5])) + (f" and {len(present) - 5:,} more" if present[5:] else "")
        warnings.append(f"The tokenizer has {listed} of {_FIELD} already, so nothing is added or reset for those.")
    new = [token for token in asked if token not in present]
    tokenizer.add_tokens([AddedToken(token, normalized=False, special=False) for token in new])
    ids = tokenizer.convert_tokens_to_ids(new)
    for token, at in zip(new, ids, strict=True):
        # A tokenizer spells bytes or spaces with letters such as é and ▁, and decodes an added token in that way too.
        if token in known or (written := tokenizer.decode([at])).strip() != token.strip():
            problem = "uses that spelling for other text" if token in known else f"would write it as {written!r}"
            raise Diagnosed(Reason.INVALID_SPEC, f"{_FIELD}: {token!r} cannot be added, as the tokenizer {problem}")
    for name, value in (base.config.get_text_config().to_dict() | base.config.to_dict()).items():
        if name.endswith(("token_id", "token_index")) and value in ids:
            problem = f"{new[ids.index(value)]!r} would get the number {value}, which is the model's {name}"
            raise Diagnosed(Reason.INVALID_SPEC, f"{_FIELD}: {problem}")
    new_tokens = {at: pieces[token] for token, at in zip(new, ids, strict=True)}
    added = dataclasses.replace(base, tokenizer=tokenizer, new_tokens=new_tokens, own_tokens=(*base.own_tokens, *new))
    return _with_rows_for(added, ids, _FIELD)


def resized(config: dict[str, Any], base: ModelInfo) -> dict[str, Any]:
    """Return the base model's `config.json` with the size that its vocabulary has grown to."""
    text, config = base.config.get_text_config(), copy.deepcopy(config)
    nested = [config[name] for name, part in vars(base.config).items() if part is text and config.get(name)]
    for part in (*nested, *([config] if "vocab_size" in config or not nested else [])):
        part["vocab_size"] = text.vocab_size
    return config


def _is_one_token(tokenizer: Any, token: str, pieces: list[int], known: dict[str, int]) -> bool:
    candidates = [*(pieces if len(pieces) == 1 else ()), *([known[token]] if token in known else ())]
    return any(tokenizer.decode([at]) == token for at in candidates)


def _with_rows_for(base: ModelInfo, ids: list[int], field: str) -> ModelInfo:
    """Grow the embedding and the head, unless they have spare rows for these tokens."""
    if not ids:
        return base
    if base.config.is_encoder_decoder:
        raise Diagnosed(Reason.INVALID_SPEC, f"{field}: the trainer cannot add tokens to an encoder-decoder model")
    before, rows = architecture.skeleton(base), max(ids) + 1
    tables = (before.get_input_embeddings(), before.get_output_embeddings())
    if not (isinstance(tables[0], torch.nn.Embedding) and type(tables[1]) is torch.nn.Linear):
        raise Diagnosed(Reason.INVALID_SPEC, f"{field}: this model's embedding and head cannot take new tokens")
    if rows <= min(len(table.weight) for table in tables):
        return base
    text = (config := copy.deepcopy(base.config)).get_text_config()
    size = text.vocab_size
    for part in (text, *([config] if "vocab_size" in vars(config) else [])):
        part.vocab_size = rows
    grown = dataclasses.replace(base, config=config, grown_from=base.grown_from or size)
    after, own = (
        architecture.skeleton(grown).state_dict(),
        {weight for table in tables for weight in table.parameters()},
    )
    is_simple = not getattr(text, "vocab_size_per_layer_input", None) and all(
        (len(weight), len(after[name])) == (size, rows) if weight in own else weight.shape == after[name].shape
        for name, weight in before.named_parameters(remove_duplicate=False)
    )
    if not is_simple:
        problem = "the model has no spare rows for the new tokens, and its tables are of a kind that cannot grow"
        raise Diagnosed(Reason.INVALID_SPEC, f"{field}: {problem}")
    return grown


def _tokenizer_in(folder: Path, base: ModelInfo) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder, config=base.config, trust_remote_code=base.trust_remote_code)
    if not tokenizer.is_fast:
        raise ValueError("the tokenizers library does not read it")
    return tokenizer


def _template_in(folder: Path, in_config: Any) -> Any:
    """Return the chat template, or several by their names, from whichever of transformers' forms the folder has."""
    paths = folder.glob(f"{adapter_files.NAMED_TEMPLATES}.*.jinja")
    named = {path.stem.partition(".")[2]: path.read_text("utf-8") for path in paths}
    default = path.read_text("utf-8") if (path := folder / "chat_template.jinja").is_file() else None
    if named:
        return named | ({"default": default} if default else {})
    if isinstance(in_config, list):
        in_config = {each["name"]: each["template"] for each in in_config}
    return _json_in(folder, "chat_template.json").get("chat_template") or default or in_config


def _json_in(folder: Path, name: str) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if (path := folder / name).is_file() else {}
