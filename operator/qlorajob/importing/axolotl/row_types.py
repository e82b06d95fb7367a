"""Turns the `type` of an Axolotl dataset, with the keys that go with it, into a format and its columns."""

from qlorajob.importing import chat_templates, sources
from qlorajob.importing.axolotl import tokenizer
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section
from qlorajob.importing.sources import Source

_ALPACA = ("instruction", "input", "output")
# Each of these has Alpaca's three parts, under these names.
_INSTRUCTIONS = {
    "alpaca": _ALPACA,
    "alpaca_chat": _ALPACA,
    "alpaca_chat.load_concise": _ALPACA,
    "alpaca_chat.load_no_prompt": _ALPACA,
    "alpaca_instruct": _ALPACA,
    "alpaca_instruct.load_no_prompt": _ALPACA,
    "alpaca_chat.load_qa": ("question", None, "answer"),
    "alpaca_chat.load_camel_ai": ("message_1", None, "message_2"),
    "gpteacher": ("instruction", "input", "response"),
    "oasst": ("INSTRUCTION", None, "RESPONSE"),
    "summarizetldr": ("article", None, "summary"),
}
# The column with the prompt, by the function's name in a type such as `chatml.intel`. None leaves it to the rows.
_PROMPTS = {
    **dict.fromkeys(("default", "argilla_chat"), None),
    **dict.fromkeys(("prompt_pairs", "ultra"), "prompt"),
    "argilla": "instruction",
    "intel": "question",
    "icr": "input",
}
_SWITCHES = ["train", "weight"]
_OWN_PROMPT = (
    "The rows go through the chat template, and not through Axolotl's prompt, so serve the model with that template. "
    "A model without one gets the request, a blank line and the answer."
)
_UNSUPPORTED = "The trainer has no such format. Convert the rows to messages, or to a prompt and a completion."


def rows(entry: Section, draft: Draft) -> Source:
    tokenizer.carry_template(entry, draft)
    if isinstance(entry.values.get("type"), dict):
        return _user_defined(entry, entry.child("type"), draft)
    kind = entry.word("type")
    if draft.objective != "sft":
        return _preferences(entry, kind or "passthrough.default", draft)
    base, _, style = (kind or "").partition(":")
    if base == "chat_template":
        return _chat(entry, "messages")
    if base.split(".")[0] == "sharegpt":
        _sharegpt_template(entry, style, draft)
        return _chat(entry, "conversations")
    if base in _INSTRUCTIONS:
        entry.changes("type", _OWN_PROMPT)
        return sources.instructions(*_INSTRUCTIONS[base], ["system", "history"])
    if base in ("completion", "pretrain"):
        entry.changes("type", "A long text is cut at maxLength, where Axolotl makes several examples of it.")
        return sources.rows("text", text=entry.text("field", "text_column"))
    if entry.has("type"):
        entry.refuse("type", _UNSUPPORTED)
    else:
        entry.refuse("type", "Without a type the rows are tokens already, and the trainer reads text.")
    return {}


def _sharegpt_template(entry: Section, style: str, draft: Draft) -> None:
    if name := entry.word("conversation") or style:
        key = entry.spelling("conversation", "type")
        chat_templates.carry_named(entry, key, name.replace("llama-3", "llama3"), tokenizer.TEMPLATES, draft)
    elif not draft.get("model.chatTemplate"):
        entry.changes("type", _OWN_PROMPT)


def _chat(entry: Section, usual_column: str) -> Source:
    _messages(entry)
    if entry.names("roles_to_train") and not {*entry.names("roles_to_train")} <= {"assistant", "gpt", "model"}:
        entry.changes("roles_to_train", "Only the assistant's turns are learnt.")
    switch = entry.text("message_field_training")
    if switch not in (None, *_SWITCHES):
        entry.changes("message_field_training", "Every answer is learnt, unless you rename this key to train.")
    ignored = [name for name in _SWITCHES if name != switch and usual_column == "messages"]
    column = entry.text("field_messages", "field") or usual_column
    system, tools = entry.text("field_system"), entry.text("field_tools")
    if column == "conversations":
        return sources.rows("sharegpt", ignored, system=system, tools=tools)
    return sources.rows("chat", ignored, messages=column, system=system, tools=tools)


def _messages(entry: Section) -> None:
    """Require that the messages are spelled in a way that the trainer reads by itself."""
    mappings = entry.child("message_property_mappings")
    for part in ("role", "content"):
        sources.require_message_key(mappings, part, part)
        sources.require_message_key(entry, f"message_field_{part}", part)
    roles = entry.child("roles")
    for role in roles.values:
        sources.require_role(roles, role, {"input": "user", "output": "assistant"}.get(role, role), roles.names(role))
    for key, role in (("field_human", "user"), ("field_model", "assistant")):
        sources.require_role(entry, key, role, entry.names(key))


def _preferences(entry: Section, kind: str, draft: Draft) -> Source:
    module, _, function = kind.removeprefix("orpo.").partition(".")
    if module == "chat_template":
        _messages(entry)
        answers = {"chosen": entry.text("field_chosen"), "rejected": entry.text("field_rejected")}
        has_prompt = draft.objective == "dpo" and function in ("", "default")
        prompt = entry.text("field_messages") or "messages" if has_prompt else None
        return _with_prompt(prompt, draft, answers)
    if module in tokenizer.TEMPLATES and (function or "default") in _PROMPTS:
        chat_templates.carry_named(entry, "type", module, tokenizer.TEMPLATES, draft)
        if draft.objective == "kto" and function == "argilla_chat":
            return sources.rows("chat", messages="completion")
        return _with_prompt(_PROMPTS[function or "default"], draft, {})
    if module == "passthrough":
        entry.changes("type", _OWN_PROMPT)
        return _with_prompt("prompt", draft, {})
    entry.refuse("type", _UNSUPPORTED)
    return {}


def _with_prompt(prompt: str | None, draft: Draft, columns: dict[str, str | None]) -> Source:
    """Describe preference rows. The prompt's column is named even if it is the usual one, so no other is taken."""
    source = sources.rows("promptCompletion" if draft.objective == "kto" else "", [], **columns)
    return source | {"columns": {"prompt": prompt} | source.get("columns", {})} if prompt else source


def _user_defined(entry: Section, fields: Section, draft: Draft) -> Source:
    formats = ("format", "no_input_format", "system_format", "prompt_format")
    for key in (*formats, "chosen_format", "rejected_format", "completion_format"):
        if fields.text(key):
            fields.changes(key, "The text around the fields is lost. Put it in the data or in model.chatTemplate.")
    entry.changes("type", _OWN_PROMPT)
    system = fields.text("field_system")
    if draft.objective == "sft":
        instruction, given, output = (fields.text(f"field_{name}") or name for name in _ALPACA)
        has_input = "{input}" in (fields.text("format") or "{input}")
        if not has_input:
            fields.leave("field_input", why="The format has no place for it.")
        return sources.instructions(instruction, given if has_input else None, output, ["history"], system=system)
    names = ("completion", "label") if draft.objective == "kto" else ("chosen", "rejected")
    answers = {name: fields.text(f"field_{name}") for name in names}
    return _with_prompt(fields.text("field_prompt") or "prompt", draft, answers | {"system": system})
