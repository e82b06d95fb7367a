"""Renders a conversation as the model will see it, and finds the spans of text to supervise."""

import datetime
import json
import os
from typing import Any

from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.messages import Message

Span = tuple[int, int]

# Some templates print today's date, and a job that resumes tomorrow must still see the same tokens.
_FIXED_DATE = datetime.datetime(2025, 1, 1)
_USE_ANOTHER = "set spec.model.chatTemplate to one that keeps them"


def render(content: Content, tokenizer: Any) -> tuple[str, list[Span]]:
    """Return the rendered text and the assistant's spans in it. Raise ValueError if the template drops anything."""

    def render_first(count: int, prompt: bool = False) -> str:
        options = {"tools": content.tools or None, "tokenize": False, "strftime_now": _FIXED_DATE.strftime}
        return str(tokenizer.apply_chat_template(content.messages[:count], add_generation_prompt=prompt, **options))

    whole = render_first(len(content.messages))
    if any(not _contains(whole, tool["function"]["name"]) for tool in content.tools):
        raise ValueError(f"it drops the tools: {_USE_ANOTHER}")
    spans = []
    for index, message in enumerate(content.messages):
        if message["role"] == "tool" and not _contains(whole, message["content"].strip()):
            raise ValueError(f"it drops the results of tools: {_USE_ANOTHER}")
        if index and _is_supervised(message):
            ending_here = whole if index + 1 == len(content.messages) else render_first(index + 1)
            spans.append(_span(message, index, render_first(index, prompt=True), ending_here, whole))
    return whole, spans


def request_and_answer(content: Content, *, any_history: bool = False) -> tuple[str, str]:
    """Split a conversation, for a model without a template, into its earlier turns and its last one."""
    *request, answer = content.messages
    if content.tools or any(message["role"] == "tool" or "tool_calls" in message for message in content.messages):
        raise ValueError("the model has none, and tool calls need one: set spec.model.chatTemplate")
    if not any_history and any(message["role"] == "assistant" for message in request):
        raise ValueError("the model has none, and a chat of several turns needs one: set spec.model.chatTemplate")
    return "\n\n".join(turn["content"] for turn in request), answer["content"] if _is_supervised(answer) else ""


def _is_supervised(message: Message) -> bool:
    has_content = bool(message["content"].strip() or message.get("tool_calls"))
    return message["role"] == "assistant" and has_content and message.get("weight") != 0


def _span(message: Message, index: int, prompt: str, ending_here: str, whole: str) -> Span:
    """Find a message in the whole text by comparing renderings, since some templates rewrite earlier turns."""
    start = _common_prefix(prompt, whole)
    functions = [call["function"] for call in message.get("tool_calls", ())]
    anchor = functions[0]["name"] if functions else message["content"].strip()
    if whole.find(anchor, start) < 0:
        anchor = anchor.rpartition("</think>")[2].strip()  # reasoning templates drop earlier turns' thoughts
    found, found_here = whole.find(anchor, start), ending_here.find(anchor, _common_prefix(prompt, ending_here))
    end = start
    if min(found, found_here) >= 0:
        rest = ending_here[found_here:].rstrip()
        end = found + max(len(anchor), _common_prefix(rest, whole[found : found + len(rest)]))
    words = [word for function in functions for word in (function["name"], *function["arguments"])]
    if not all(_contains(whole[start:end], word) for word in words):
        raise ValueError(f"it drops the tool calls in message {index + 1}: {_USE_ANOTHER}")
    if end == start:
        raise ValueError(f"it drops or rewrites the answer in message {index + 1}")
    return start, end


def _contains(text: str, part: str) -> bool:
    """Say whether the text contains the part, either verbatim or as a template's `tojson` escapes it."""
    return part in text or any(json.dumps(part, ensure_ascii=escaped)[1:-1] in text for escaped in (False, True))


def _common_prefix(first: str, second: str) -> int:
    return len(first) if second.startswith(first) else len(os.path.commonprefix([first, second]))  # noqa: RUF071
