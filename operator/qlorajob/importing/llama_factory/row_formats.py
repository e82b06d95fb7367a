"""Turns an entry of LLaMA-Factory's `dataset_info.json` into a format and its columns."""

from qlorajob.importing import sources
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section
from qlorajob.importing.sources import Source

# The trainer reads columns with these names by itself, and LLaMA-Factory only those that the entry names.
_OPTIONAL = ["system", "history", "tools", "images"]
_ROLE_TAGS = {
    **{f"{role}_tag": role for role in ("system", "user", "assistant")},
    "observation_tag": "tool",
    "function_tag": "assistant",
}


def rows(entry: Section, config: Section, draft: Draft, stage: str) -> Source:
    formatting = entry.word("formatting") or "alpaca"
    columns = entry.child("columns")
    has_pairs = draft.objective in ("dpo", "orpo")
    if bool(entry.flag("ranking")) != has_pairs and stage not in ("rm", "ppo"):
        entry.refuse("ranking", "DPO and ORPO take the datasets with ranking: true, and other stages the others.")
    if stage == "pt":
        return sources.rows("text", text=columns.text("prompt") or "instruction")
    named = {name: columns.text(name) for name in ("system", "tools", "images")}
    if has_pairs:
        named |= {name: columns.text(name) for name in ("chosen", "rejected")}
    elif draft.objective == "kto":
        named["label"] = columns.text("kto_tag")
    if formatting == "alpaca":
        source = _alpaca(entry, columns, named, has_pairs)
    elif formatting in ("sharegpt", "openai"):
        source = _conversations(entry, columns, named)
    else:
        entry.refuse("formatting", "The formats are alpaca, sharegpt and openai.")
        return {}
    if named["images"]:
        source["maxImagePixels"] = config.count("image_max_pixels") or 768 * 768
    return source


def _alpaca(entry: Section, columns: Section, named: dict[str, str | None], has_pairs: bool) -> Source:
    """Where an entry has `columns`, LLaMA-Factory's usual names no longer apply."""
    given = columns.text("query") if entry.has("columns") else "input"
    if given:
        columns.changes("query", "A blank line parts an instruction from its input, and not one line break.")
    history = columns.text("history")
    if history not in (None, "history"):
        columns.changes("history", "The earlier turns are left out, unless you rename the column to history.")
    output = None if has_pairs else columns.text("response") or "output"
    ignored = [name for name in _OPTIONAL if name != history]
    return sources.instructions(columns.text("prompt") or "instruction", given, output, ignored, **named)


def _conversations(entry: Section, columns: Section, named: dict[str, str | None]) -> Source:
    tags = entry.child("tags")
    for part in ("role", "content"):
        sources.require_message_key(tags, f"{part}_tag", part)
    for key, role in _ROLE_TAGS.items():
        sources.require_role(tags, key, role, tags.texts(key))
    ignored = ["system", "tools", "images", "train", "weight"]
    column = columns.text("messages") or "conversations"
    if column == "conversations":
        return sources.rows("sharegpt", ignored, **named)
    return sources.rows("chat", ignored, messages=column, **named)
