"""Turns PEFT's ways of choosing layers into `lora.targetModules`."""

import itertools
import re

from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section
from qlorajob.sizing.targets import ALL_LINEAR, ATTENTION

_PROJECTIONS = [*(f"self_attn.{name}" for name in ATTENTION), "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
_RARER = ("qkv_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj")
_TABLES = ("embed_tokens", "lm_head")
_STEMS = ("model", "model.language_model", "language_model.model", "model.text_model")
_LAYERS = range(32)


def all_linear(draft: Draft, others: list[str]) -> list[str]:
    """Return the targets for every linear layer. `all-linear` must stand alone, so beside a table they are named."""
    draft.ledger.check(
        f"The linear layers include any experts, and no router or vision tower. {draft.tool} chooses the same layers "
        "in a dense text model, and may choose others in a mixture of experts or a multimodal model."
    )
    tables = [name for name in others if name.rpartition(".")[2] in _TABLES]
    return [name.rpartition(".")[2] for name in _PROJECTIONS] + tables if tables else [ALL_LINEAR]


def of_pattern(config: Section, key: str, pattern: str) -> list[str]:
    """Return the usual projections that a regular expression selects. Without the model, that is all that is known."""
    try:
        matches = re.compile(pattern).fullmatch
    except (re.error, RecursionError, OverflowError):
        config.refuse(key, "The value is neither a list of names nor a regular expression.")
        return []
    candidates = _PROJECTIONS + [f"self_attn.{name}" for name in _RARER if name in pattern]
    layers = {
        name: {layer for stem, layer in itertools.product(_STEMS, _LAYERS) if matches(f"{stem}.layers.{layer}.{name}")}
        for name in candidates
    }
    names = [name for name, found in layers.items() if found]
    if not names:
        config.refuse(key, "The pattern selects none of a language model's usual projections. List the layers' names.")
    elif any(len(layers[name]) < len(_LAYERS) for name in names):
        config.changes(key, "The pattern selects some blocks only, and the job adapts these layers in every block.")
    config.changes(key, "It became a list of names. Whatever else it matches, such as a vision tower, is not adapted.")
    return names
