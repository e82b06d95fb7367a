"""Carries Axolotl's chat templates and tokens."""

from qlorajob.importing import chat_templates
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section

TEMPLATES = {"chatml": chat_templates.CHATML, "llama3": chat_templates.llama3("(message.content | trim)")}
_FALLBACK = "tokenizer_default_fallback_"


def carry_template(section: Section, draft: Draft) -> None:
    """Carry the template that the config, or one of its datasets, asks for."""
    name = section.word("chat_template")
    if name in (None, "jinja") and (text := section.text("chat_template_jinja")):
        _carry_jinja(section, text, draft)
        return
    section.leave("chat_template_jinja", why="Axolotl reads it only with chat_template: jinja.")
    if name == "jinja":
        section.refuse("chat_template", "chat_template_jinja has no template.")
    elif name and name.startswith(_FALLBACK):
        section.changes("chat_template", "There is no fallback. If the model has no template, set model.chatTemplate.")
    elif name == "tokenizer_default":
        if draft.get("model.chatTemplate"):
            section.changes("chat_template", "A job has one chat template, and it is model.chatTemplate.")
    elif name:
        chat_templates.carry_named(section, "chat_template", name, TEMPLATES, draft)


def _carry_jinja(section: Section, text: str, draft: Draft) -> None:
    def is_jinja(content: str) -> bool:
        return "{{" in content or "{%" in content

    found = ("", text) if is_jinja(text) else draft.files.read(text)
    # Any other file's content stays out of the manifest.
    if found and is_jinja(found[1]):
        chat_templates.carry(section, "chat_template_jinja", found[1], draft)
    else:
        section.refuse("chat_template_jinja", "No Jinja template is at that path. Put the file beside the config.")


def carry_tokens(config: Section, draft: Draft) -> None:
    draft.set("model", chatTemplateArgs=config.mapping("chat_template_kwargs"))
    draft.extend("model.addTokens", config.texts("tokens"))
    special = config.child("special_tokens")
    if tokens := special.texts("additional_special_tokens"):
        draft.extend("model.addTokens", tokens)
        special.changes("additional_special_tokens", "They are added as ordinary tokens, which decoding does not hide.")
    ending = special.text("eos_token")
    if ending and ending in (draft.get("model.chatTemplate") or ""):
        draft.extend("model.addTokens", [ending])  # the model stops at the token that its template ends a turn with
    elif ending:
        special.changes("eos_token", "The tokenizer keeps its own token, which matters only if that is another.")
    if draft.get("model.addTokens") and not draft.get("lora.modulesToSave"):
        why = "A new token's rows are trained, where Axolotl trains them only under lora_modules_to_save."
        config.changes(config.spelling("tokens", "special_tokens"), why)
