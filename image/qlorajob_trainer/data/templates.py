"""Renders a chat template, and finds out from trial conversations how it ends a turn and where it puts reasoning."""

import datetime
import functools
import itertools
import re
import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from qlorajob_trainer.data import control_tokens, image_rows, reasoning
from qlorajob_trainer.data.messages import Message

TEMPLATE_ERRORS = (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError)
USE_ANOTHER = "set spec.model.chatTemplate to one that keeps them"

# Some templates print today's date, and a job that resumes tomorrow must still see the same tokens. transformers
# passes a template no functions, so its `strftime_now` is replaced by a macro.
_FIXED_DATE = datetime.datetime(2025, 1, 1)
_DIRECTIVES = [f"%{flag}{letter}" for flag in ("", "-") for letter in string.ascii_letters if letter not in "sEO"]
_REPLACEMENTS = "".join(f"|replace({each!r}, {_FIXED_DATE.strftime(each)!r})" for each in _DIRECTIVES)
_DATE_MACRO = "{% macro strftime_now(format) %}{{ format" + _REPLACEMENTS + " }}{% endmacro %}\n"

_QUESTION, _ANSWER, _THOUGHT, _NEXT = "TrialQuestion", "TrialAnswer", "TrialThought", "TrialSequel"
_TOOL = {"name": "trial", "description": "A trial.", "parameters": {"type": "object", "properties": {}}}
_CALL = {"id": "call00001", "type": "function", "function": {"name": "trial", "arguments": {"key": _ANSWER}}}
_ANSWERING: Message = {"role": "assistant", "content": _ANSWER}
_CALLING: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"


@dataclass(frozen=True)
class Ending:
    """How the end of a conversation's last turn differs from the end that the model must write."""

    stop: str
    """The token at which the model stops."""
    excess: str = ""
    """What the template writes, and the model must not."""
    addition: str = ""
    """What the model must write in its place."""
    is_own: bool = True
    """False if the template ends a turn with no token, so that the model's end of text stands in."""


class ChatTemplate:
    def __init__(
        self,
        tokenizer: Any,
        has_tools: bool,
        arguments: dict[str, Any],
        tokens: Collection[str],
        stops: Collection[str],
        image_token: str | None = None,
    ) -> None:
        """`tokens` are the tokenizer's added tokens, and `stops` those at which the model is known to stop."""
        self._image_token = image_token
        self._tokenizer, self._arguments, self._tokens, self._stops = tokenizer, arguments, tokens, stops
        self._trial_tools = [{"type": "function", "function": _TOOL}] * has_tools
        self.source: str = tokenizer.get_chat_template(tools=self._trial_tools or None)
        self._with_date = _DATE_MACRO * ("strftime_now" in self.source) + self.source
        self.own_tags = reasoning.tags_of(self.source)
        self.tags = self.own_tags or reasoning.THINK

    def render(self, messages: Sequence[Message], tools: list[dict[str, Any]], as_prompt: bool = False) -> str:
        options = {"chat_template": self._with_date, "add_generation_prompt": as_prompt, "tokenize": False}
        images = sum(each["content"].count(image_rows.MARK) for each in messages) if self._image_token else 0
        if images:
            messages = [_with_parts(each) for each in messages]
        text = self._tokenizer.apply_chat_template(messages, tools=tools or None, **options, **self._arguments)
        if self._image_token and (written := text.count(self._image_token)) != images:
            raise ValueError(f"it writes {self._image_token} {written} times for {images} images: {USE_ANOTHER}")
        return control_tokens.with_plain_guards(text)

    def ended(self, written: str, is_call: bool) -> tuple[str, Ending]:
        """Make a conversation's last turn end with the token at which the model must stop."""
        ending = self._ending_of_calls if is_call else self.ending
        written = written.removesuffix(ending.excess) + ending.addition
        if not written.endswith(ending.stop):
            raise ValueError(
                f"it does not end this turn with {ending.stop}, as it does others: set spec.model.chatTemplate"
            )
        return written, ending

    @functools.cached_property
    def takes_reasoning(self) -> bool:
        """Whether the template has a place for a message's `reasoning_content`, in an answer or before a call."""
        return any(_THOUGHT in self._try(turn | reasoning.keys(_THOUGHT)) for turn in (_ANSWERING, _CALLING))

    @functools.cached_property
    def generation_header(self) -> str:
        """What follows the question in a generation prompt."""
        return self._try(as_prompt=True).rpartition(_QUESTION)[2]

    @functools.cached_property
    def ending(self) -> Ending:
        """How an answer ends."""
        last, between = self._closing_of(_ANSWERING, {"role": "user", "content": _NEXT})
        closers, followers = self._markers(last), self._markers(between)
        if not closers:
            return self._by_the_next_turn(last, between)
        # Phi ends the conversation after the turn, and gpt-oss ends its last turn with another token than the rest.
        pairs = itertools.takewhile(lambda pair: pair[0][0] == pair[1][0], zip(closers, followers, strict=False))
        own = self._before_a_header(closers)
        stop = self._stop_among(own[: len(list(pairs))]) or self._stop_among(own)
        return Ending(stop[0], last[stop.end() :]) if stop else self._by_the_end_of_text(last[own[-1].start() :])

    @functools.cached_property
    def _ending_of_calls(self) -> Ending:
        result = {"role": "tool", "content": _NEXT, "name": "trial", "tool_call_id": _CALL["id"]}
        (last, between), usual = self._closing_of(_CALLING, result), self.ending
        if usual.addition and not self._markers(usual.excess):
            return self._by_the_next_turn(last, between)
        if last.endswith((usual.stop if not usual.addition else "") + usual.excess):
            return usual
        stop = self._stop_among(self._markers(last)[-1:])
        return Ending(stop[0], last[stop.end() :]) if stop else self._by_the_end_of_text(_trailing_space(last))

    def _closing_of(self, turn: Message, sequel: Message) -> tuple[str, str]:
        """Return what follows a turn's text when it is the last, and when a sequel comes after it."""
        _, answer, last = self._try(turn).rpartition(_ANSWER)
        if not answer:
            raise ValueError(f"it drops the assistant's turns: {USE_ANOTHER}")
        return last, self._try(turn, sequel, as_prompt=True).partition(_ANSWER)[2].partition(_NEXT)[0] or last

    def _before_a_header(self, markers: list[re.Match[str]]) -> list[re.Match[str]]:
        """Leave out the next turn's header, which some templates write whether they are asked to or not."""
        first = [found[0] for found in self._markers(self._try()) if found[0] != self._tokenizer.bos_token][:1]
        return [markers[0], *itertools.takewhile(lambda found: found[0] not in first, markers[1:])]

    def _stop_among(self, markers: list[re.Match[str]]) -> re.Match[str] | None:
        """Return the first marker at which the model is known to stop, or else the last one that is a token."""
        known, tokens = ([found for found in markers if found[0] in among] for among in (self._stops, self._tokens))
        return next(iter(known or tokens[-1:]), None)

    def _by_the_next_turn(self, last: str, between: str) -> Ending:
        """GLM closes no turn. Its model stops by writing the token that opens the next."""
        space, sequel = _trailing_space(last), between.removeprefix(last.rstrip())
        stop = self._stop_among(self._markers(sequel)[:1])
        return Ending(stop[0], space, sequel[: stop.end()]) if stop else self._by_the_end_of_text(space)

    def _by_the_end_of_text(self, excess: str) -> Ending:
        if not (end := self._tokenizer.eos_token):
            raise ValueError("it ends a turn with no token, and the tokenizer has no end of text to stop at")
        return Ending(end, excess, end, is_own=False)

    def _markers(self, text: str) -> list[re.Match[str]]:
        """Find the added tokens in a text, and what looks like one."""
        tokens = control_tokens.any_of(token for token in self._tokens if token in text)
        return list(re.finditer(f"{tokens}|{_TAG}", text))

    def _try(self, *turns: Message, as_prompt: bool = False) -> str:
        """Render a question and these turns, or return nothing if the template refuses them."""
        question, system = {"role": "user", "content": _QUESTION}, {"role": "system", "content": "A trial."}
        for opening in ([question], [system, question]):
            try:
                return self.render([*opening, *turns], self._trial_tools, as_prompt)
            except TEMPLATE_ERRORS:
                continue
        return ""


def _with_parts(message: Message) -> Message:
    has_images = image_rows.MARK in message["content"]
    return message | {"content": image_rows.as_parts(message["content"])} if has_images else message


def _trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]
