"""Says where each part of an adapter goes in llama.cpp's model, and refuses an adapter with a part that has no place.

llama.cpp checks only the names and the shapes of an adapter's tensors. A family is therefore listed here only when the
tests have compared llama.cpp's log-probabilities for it with PEFT's.
"""

import re
from dataclasses import dataclass
from typing import Any

import torch

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.rows import listed
from qlorajob_trainer.models import adapter, architecture
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.tables import Tables

# llama.cpp's architectures, by transformers' model types. A multimodal model has its language model's after a slash.
ARCHITECTURES = {
    "gemma": "gemma",
    "gemma2": "gemma2",
    "gemma3/gemma3_text": "gemma3",
    "gemma3_text": "gemma3",
    "granite": "granite",
    "llama": "llama",
    "mistral": "llama",
    "mistral3/ministral3": "mistral3",
    "mistral3/mistral": "mistral3",
    "mixtral": "llama",
    "olmo2": "olmo2",
    "phi3": "phi3",
    "qwen2": "qwen2",
    "qwen2_5_vl/qwen2_5_vl_text": "qwen2vl",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
    "smollm3": "smollm3",
}
EMBEDDING, HEAD = "token_embd.weight", "output.weight"
# transformers' rotary embedding pairs a head's first half with its second. In these, llama.cpp pairs neighbours.
_ROTATE_NEIGHBOURS = ("granite", "llama", "mistral3", "smollm3")
# A weight with two names is split in half by its outputs.
_IN_A_BLOCK = {
    "self_attn.q_proj": ("attn_q",),
    "self_attn.k_proj": ("attn_k",),
    "self_attn.v_proj": ("attn_v",),
    "self_attn.qkv_proj": ("attn_qkv",),
    "self_attn.o_proj": ("attn_output",),
    "mlp.gate_proj": ("ffn_gate",),
    "mlp.up_proj": ("ffn_up",),
    "mlp.gate_up_proj": ("ffn_up",),
    "mlp.down_proj": ("ffn_down",),
    "mlp.gate.weight": ("ffn_gate_inp",),
    "mlp.experts.gate_up_proj": ("ffn_gate_exps", "ffn_up_exps"),
    "mlp.experts.down_proj": ("ffn_down_exps",),
}
# Each trained row adds one to the rank of its table's update, and so a number for each token of the vocabulary.
_MOST_ROWS = 256
_MERGE = "set spec.output.merge in place of this format, and convert merged/ with llama.cpp"


@dataclass(frozen=True)
class Destination:
    """The weights of llama.cpp's model that one layer's update is added to."""

    weights: tuple[str, ...]
    interleaved_heads: int = 0
    """The number of attention heads, if the two halves of each one's rows must be interleaved."""


@dataclass(frozen=True)
class GgufLayout:
    architecture: str
    destinations: dict[str, Destination]
    """By the path of each layer or parameter that has LoRA or trained rows."""


def require_possible(plan: Plan, base: ModelInfo) -> None:
    """Fail before the weights are downloaded. Only those tell whether tokens' rows must be trained too."""
    with torch.device("meta"):
        of(adapter.add(architecture.skeleton(base), plan, base, base.adapter.rows if base.adapter else None), base)


def of(adapted: Any, base: ModelInfo) -> GgufLayout:
    """Return the layout of an adapted model, or fail unless GGUF can hold all of its adapter."""
    config, text = adapted.active_peft_config, base.config.get_text_config()
    family = f"{base.config.model_type}/{text.model_type}" if base.is_multimodal else base.config.model_type
    if not (name := ARCHITECTURES.get(family)):
        known = ", ".join(sorted({each.partition("/")[0] for each in ARCHITECTURES}))
        raise _refusal(f"is written for the model types {known}, and this model is a {family}")
    beyond_lora = {
        "DoRA's magnitudes": config.use_dora,
        "layers that are trained whole": base.adapter.saved_whole if base.adapter else config.modules_to_save,
        "added tokens": base.own_tokens or base.grown_from,
    }
    if what := next((what for what, value in beyond_lora.items() if value), None):
        raise _refusal(f"cannot hold {what}, which {base.adapter_title or 'the adapter'} has")
    model, rows = adapted.get_base_model(), config.trainable_token_indices or {}
    tables, paths = Tables.of(model), [*adapter.layers(adapted), *rows]
    _require_own_tables(tables, paths, rows, base)
    heads = {"attn_q": text.num_attention_heads, "attn_k": text.num_key_value_heads}
    heads = heads if name in _ROTATE_NEIGHBOURS else {}
    found = {tables.embedding: Destination((EMBEDDING,)), tables.head: Destination((HEAD,))}
    blocks = next(path for path, module in model.named_modules() if module is model.get_decoder().layers)
    return GgufLayout(name, {path: found.get(path) or _in_a_block(path, blocks, heads) for path in paths})


def _require_own_tables(tables: Tables, paths: list[str], rows: dict[str, list[int]], base: ModelInfo) -> None:
    """llama.cpp finds an update by its weight's name, so a tied head would get the embedding's, which does not fit."""
    tied = "in a model that ties its head to its embedding"
    if tokens := sorted({token for each in rows.values() for token in each}):
        needed = f"the rows that this job must train, of {listed(base.tokenizer.convert_ids_to_tokens(tokens))}"
        if tables.are_tied:
            raise _refusal(f"cannot hold {needed}, {tied}", "start from a model that knows those tokens, or ")
        if len(tokens) > _MOST_ROWS:
            raise _refusal(f"holds at most {_MOST_ROWS} tokens' rows, and so not {needed}")
    if tables.are_tied and (table := next((name for name in tables.names if name in paths), None)):
        raise _refusal(f"cannot adapt {table} {tied}", "leave it out of the targets, or ")


def _in_a_block(path: str, blocks: str, heads: dict[str, int]) -> Destination:
    found = re.fullmatch(rf"{re.escape(blocks)}\.(\d+)\.(.+)", path)
    if not (found and (kinds := _IN_A_BLOCK.get(found[2]))):
        raise _refusal(f"has no place for {path}", "leave it out of the targets, or ")
    return Destination(tuple(f"blk.{found[1]}.{kind}.weight" for kind in kinds), heads.get(kinds[0], 0))


def _refusal(problem: str, fix: str = "") -> Diagnosed:
    return Diagnosed(Reason.INVALID_SPEC, f"spec.output.formats: a GGUF adapter {problem}; {fix}{_MERGE}")
