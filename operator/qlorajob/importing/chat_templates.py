"""Writes the tools' plainest named chat templates as Jinja. Any other name gets the model's own template."""

from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section


def _template(turn: str, prompt: str, start: str = "") -> str:
    """Join the Jinja expressions for a message and for the generation prompt into a template."""
    turns = "{% for message in messages %}{{ " + turn + " }}{% endfor %}"
    return start + turns + "{% if add_generation_prompt %}{{ " + prompt + " }}{% endif %}"


def llama3(content: str = "message.content") -> str:
    header = "'<|start_header_id|>' + {} + '<|end_header_id|>\\n\\n'".format
    return _template(f"{header('message.role')} + {content} + '<|eot_id|>'", header("'assistant'"), "{{ bos_token }}")


CHATML = _template(
    r"'<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n'", r"'<|im_start|>assistant\n'"
)
HUMAN_ASSISTANT = _template(
    r"{'system': 'System: ', 'user': 'Human: ', 'assistant': 'Assistant:'}[message.role]"
    r" + message.content + eos_token + '\n'",
    "'Assistant:'",
)


def carry_named(section: Section, key: str, name: str, known: dict[str, str], draft: Draft) -> None:
    if name in known:
        carry(section, key, known[name], draft)
    else:
        section.changes(
            key,
            f"The model's own chat template is used in place of {draft.tool}'s. A chat model of that family has the "
            "same markers, but may add a system prompt or a reasoning block. A base model may have no template: then "
            "set model.chatTemplate. `qlorajob data` shows the result.",
        )


def carry(section: Section, key: str, template: str, draft: Draft) -> None:
    """Give the job a template, unless it has one already."""
    if draft.fields.setdefault("model.chatTemplate", template) != template:
        section.changes(key, "A job has one chat template, and the first that the config names is used.")
