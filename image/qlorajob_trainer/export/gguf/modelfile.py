"""Writes Ollama's Modelfile: the adapter, with the prompt format and the stop tokens that it was trained with."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qlorajob.api.plan import Plan
from qlorajob_trainer.data.messages import Message
from qlorajob_trainer.data.templates import ChatTemplate
from qlorajob_trainer.export.gguf import prompt_format
from qlorajob_trainer.export.gguf.prompt_format import SYSTEM, PromptFormat
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.storage.output import GGUF_FILE, MODELFILE_HEADING

# A name in Ollama's library could be another model's, so FROM is a file. It lies outside gguf/, which is replaced.
_BASE_FILE = "../base.gguf"
_ON_OLLAMAS_OWN_ENGINE = ("gemma3", "mistral3", "qwen3", "qwen3moe")
_UNFORMATTED = "{{ .Prompt }}"
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n"}


@dataclass(frozen=True)
class Modelfile:
    text: str
    warnings: list[str]
    """Where Ollama will not do what the training did. The text has them as comments too."""


def of(plan: Plan, base: ModelInfo, architecture: str, stop_tokens: Sequence[int], is_plain_text: bool) -> Modelfile:
    """Make the file. It may be published, so it names no bucket, host or path."""
    problems, remarks = list[str](), list[str]()
    if architecture in _ON_OLLAMAS_OWN_ENGINE:
        remarks.append(f"Ollama 0.24 cannot load any adapter for {architecture}. llama.cpp can.")
    is_unformatted = is_plain_text and not base.tokenizer.chat_template
    template = _UNFORMATTED if is_unformatted else _template(plan, base, problems, remarks)
    # A parameter's value has no escapes.
    stops = [base.tokenizer.decode([token]) for token in stop_tokens]
    spelled = [stop for stop in stops if stop and stop.isprintable() and '"' not in stop]
    problems += [f"cannot spell the stop token {_quoted(stop)}" for stop in stops if stop and stop not in spelled]
    warnings = [f"gguf/Modelfile {problem}." for problem in problems]
    name = Path(plan.model).name if plan.model_is_folder else f"{plan.model}@{base.revision}"
    comments = [
        f"Convert {_quoted(name)} with llama.cpp into {_BASE_FILE}, or change FROM in a copy of this file.",
        "The template has no tools or images. Set OLLAMA_GO_TEMPLATE=1 for the server, or it may prefer the base's.",
        *remarks,
        *warnings,
    ]
    lines = [
        MODELFILE_HEADING,
        *(f"# {comment}" for comment in comments),
        f"FROM {_BASE_FILE}",
        f"ADAPTER ./{GGUF_FILE}",
        f'TEMPLATE """{template}"""',
        *(f'PARAMETER stop "{stop}"' for stop in spelled),
    ]
    return Modelfile("\n".join(lines) + "\n", warnings)


def _template(plan: Plan, base: ModelInfo, problems: list[str], remarks: list[str]) -> str:
    tokenizer = base.tokenizer
    chat = ChatTemplate(tokenizer, False, plan.chat_template_args or {}, (), ()) if tokenizer.chat_template else None
    # Ollama begins each prompt with this token itself, if the tokenizer does.
    start = tokenizer.bos_token if tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id else ""

    def whole(messages: Sequence[Message]) -> str:
        if chat:
            return chat.render(messages, [], as_prompt=True)
        return str(start) + "".join(f"{message['content']}\n\n" for message in messages)

    def render(messages: Sequence[Message]) -> str:
        return whole(messages).removeprefix(start)

    if not (plain := prompt_format.learn(render, has_system=False)):
        reason = "which needs a system prompt, or does more than put the same text around each message"
        problems.append(f"cannot express the chat template, {reason}. Give Ollama prompts that you have formatted")
        return _UNFORMATTED
    if not (with_system := prompt_format.learn(render, has_system=True)):
        remarks.append("The chat template has no fixed place for a system prompt, so one precedes the first question.")
        only, first = (f"{text}{SYSTEM}\n\n" for text in (plain.only_question, plain.first_question))
        with_system = dataclasses.replace(plain, only_question=only, first_question=first)
    if prompt_format.trims(render):
        remarks.append("The chat template trims the white space around a message, which is left to the client here.")
    if not whole([{"role": "user", "content": "a"}]).startswith(start):
        problems.append(f"cannot keep Ollama from adding {_quoted(start)} before a prompt, which the training lacked")
    return _in_go(plain, with_system)


def _in_go(plain: PromptFormat, with_system: PromptFormat) -> str:
    """Spell the formats as a template of Go's. An answer that ends the conversation is one to go on with."""
    text = {
        name: _either("$.System", _printed(getattr(with_system, name)), _printed(value))
        for name, value in dataclasses.asdict(plain).items()
    }
    opening = _either("$isLast", text["only_question"], text["first_question"])
    question = _either("$isLast", text["last_question"], text["later_question"])
    answer = _either("$isLast", text["ending"], text["answer"])
    lines = [
        '{{- $previous := "" }}',
        '{{- range $at, $_ := .Messages }}{{ if ne .Role "system" }}',
        "{{- $isLast := eq (len (slice $.Messages $at)) 1 }}",
        "{{- if not $previous }}" + opening,
        '{{- else if ne .Role "assistant" }}' + question + "{{ end }}",
        '{{- if eq .Role "assistant" }}' + answer + "{{ end }}",
        "{{- .Content }}{{ $previous = .Role }}",
        "{{- end }}{{ end }}",
        '{{- if ne $previous "assistant" }}' + text["ending"] + "{{ end }}",
    ]
    return "\n".join(lines)


def _either(condition: str, then: str, otherwise: str) -> str:
    return then if then == otherwise else "{{ if " + condition + " }}" + then + "{{ else }}" + otherwise + "{{ end }}"


def _printed(text: str) -> str:
    """Return the actions that print a text. As string literals, no part of it can be taken for syntax."""
    return "{{ $.System }}".join("{{ " + _quoted(part) + " }}" if part else "" for part in text.split(SYSTEM))


def _quoted(text: str) -> str:
    """Return a string literal of Go's. A Modelfile's parser drops unprintable characters, so those are escaped."""
    escaped = (_ESCAPES.get(each) or (each if each.isprintable() else f"\\U{ord(each):08x}") for each in text)
    return f'"{"".join(escaped)}"'
