"""Preference rows that TRL and the trainer turn into the same tokens."""

import json
from pathlib import Path

# Nothing follows the stop token. TRL would supervise such text, and the trainer does not. There is no default system
# prompt either, which the trainer would compute only once for a whole pass.
TEMPLATE = (
    "{% for m in messages %}{{ m.role + '\\n' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant\\n' }}{% endif %}"
)


def turns(*texts):
    """Return a conversation in which the user and the assistant take turns."""
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def answer(text):
    return [{"role": "assistant", "content": text}]


def pair(prompt, chosen, rejected):
    return {"prompt": prompt, "chosen": answer(chosen), "rejected": answer(rejected)}


def write(rows, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    with Path(path).open() as file:
        return [json.loads(line) for line in file]
