"""Turns a row's conversation or text into examples, in the way that suits the model."""

import copy
import dataclasses
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from qlorajob.api.locations import Allowance
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import masks, messages, reasoning, transcripts, turns
from qlorajob_trainer.data.completions import INLINED_REASONING, TurnRenderer
from qlorajob_trainer.data.control_tokens import GUARD, ControlTokens
from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.data.messages import Message
from qlorajob_trainer.data.processor import ImageProcessor
from qlorajob_trainer.data.rows import TOO_DEEP, invalid
from qlorajob_trainer.data.templates import TEMPLATE_ERRORS, ChatTemplate
from qlorajob_trainer.data.transcripts import Transcript

_QUOTED = (
    "the text has one of the model's control tokens in it, which is learnt as plain text. If it is meant as a token, "
    "add controlTokens to spec.dataset.allow."
)
_OWN_END = "an answer ends with the model's stop token, which is taken for the end of the turn and not for text."
_UNKNOWN = "the text has characters that the tokenizer lacks, and the model gets {} in their place."
_NEEDS_A_TEMPLATE = "the model has none, and {} one: set spec.model.chatTemplate"
# A shorter chat is rendered whole. In a longer one, measuring the messages first saves rendering those past the limit.
_LONG_CHAT_MESSAGES = 32


@dataclass
class Encoded:
    """A row's examples. Each has at least one supervised token."""

    examples: list[Example] = field(default_factory=list)
    stops: set[str] = field(default_factory=set)
    truncated: bool = False
    flaw: str | None = None
    """Why a preference row has no example, though each of its answers has one."""


class Encoder:
    def __init__(
        self,
        tokenizer: Any,
        max_length: int,
        is_encoder_decoder: bool = False,
        *,
        stop_tokens: Collection[int] = (),
        template_args: dict[str, Any] | None = None,
        allow: Collection[Allowance] = (),
        processor: ImageProcessor | None = None,
        own_tokens: Collection[str] = (),
    ) -> None:
        """`stop_tokens` are those of the model's generation config. Only a model that can see has a `processor`."""
        self.tokenizer, self.max_length, self.allow, self.processor = tokenizer, max_length, allow, processor
        self.control = ControlTokens(tokenizer, is_encoder_decoder, own_tokens)
        self.is_encoder_decoder, self._template_args = is_encoder_decoder, template_args or {}
        self._end = tokenizer.eos_token or ""
        self._stops = {name for name, at in self.control.ids.items() if at in stop_tokens or name == self._end}
        is_shared = tokenizer.unk_token in (tokenizer.eos_token, tokenizer.bos_token, tokenizer.pad_token)
        self._unknown = None if is_shared else tokenizer.unk_token_id
        self._templates: dict[tuple[bool, str | None], ChatTemplate] = {}

    def allowing(self, allow: Collection[Allowance]) -> Self:
        """Return the same encoder for a source with other allowances."""
        other = copy.copy(self)
        other.allow = allow
        return other

    def unread_template_args(self) -> list[str]:
        words = set(re.findall(r"\w+", str(self.tokenizer.chat_template or "")))
        return [name for name in self._template_args if name not in words]

    def encode(self, content: Content) -> Encoded:
        """Encode a row, and add to its remarks what the user must know of that."""
        try:
            encoded = self._seq2seq(content) if self.is_encoder_decoder else self._causal(content)
        except RecursionError:
            raise invalid(f"{content.location}: {TOO_DEEP}") from None
        except TEMPLATE_ERRORS as error:
            message = f"{content.location}: the chat template cannot be used: {error}".replace(GUARD, "")
            raise Diagnosed(Reason.TOKENIZER_MISCONFIGURED, message) from None
        has_unknown = self._unknown is not None and any(self._unknown in each.tokens for each in encoded.examples)
        if has_unknown and self.tokenizer.unk_token not in (content.text or ""):
            content.remarks.warnings.add(_UNKNOWN.format(self.tokenizer.unk_token))
        return encoded

    def _causal(self, content: Content) -> Encoded:
        encoded, is_chat = Encoded(), bool(self.tokenizer.chat_template) and content.text is None
        if not is_chat or self._has_templated_prompt(content):
            found = iter([self._as_written(content)])
        else:
            kept = self._within_reach(content.messages)
            encoded.truncated = len(kept) < len(content.messages)
            found = self._chat(dataclasses.replace(content, messages=kept))
        for transcript in found:
            # A chat template writes its own special tokens, and so has whoever begins a text with one.
            adds_tokens = not is_chat and not transcript.text.startswith(self.tokenizer.bos_token or GUARD)
            example = masks.example_of(transcript, self.control, self.max_length, adds_tokens)
            encoded.truncated |= example.truncated
            if not example.supervised.any():
                break  # the later turns lie past the limit too
            encoded.examples.append(example)
            encoded.stops |= transcript.stops
        return encoded

    def _chat(self, content: Content) -> Iterator[Transcript]:
        template, tools = self._template(content), self._quoted(content.tools, content)
        renderer = TurnRenderer(template, tools, content.remarks, "droppedText" in self.allow)
        quoted = self._quoted([self._without_own_end(message, content) for message in content.messages], content)
        spelled = [turns.spell(number, each, template, content.remarks) for number, each in enumerate(quoted, 1)]
        found = transcripts.of(spelled, renderer)
        if not (content.images and self.processor):
            return found
        token, replacements = self.processor.token, [self.processor.text_for(each.size) for each in content.images]
        return (transcript.with_images(token, replacements) for transcript in found)

    def _template(self, content: Content) -> ChatTemplate:
        """Return the template for a row. A tokenizer may have another one for rows with tools."""
        kind = has_tools, image_token = (
            bool(content.tools),
            self.processor.token if content.images and self.processor else None,
        )
        if kind not in self._templates:
            known = (self._template_args, self.control.ids, self._stops)
            self._templates[kind] = ChatTemplate(self.tokenizer, has_tools, *known, image_token)
        return self._templates[kind]

    def _has_templated_prompt(self, content: Content) -> bool:
        """Say whether a prompt begins with a control token, and ends as the template's generation prompt does."""
        if not content.is_pair or content.tools:
            return False
        prompt = content.messages[0]["content"]
        if not prompt.startswith(self.control.names):
            return False
        header = self._template(content).generation_header.strip()
        return bool(header) and prompt.rstrip().endswith(header)

    def _as_written(self, content: Content) -> Transcript:
        """Make the transcript of a plain text, or of a request and its answer that no template is applied to."""
        prompt, end = "", self._end
        if content.text is not None:
            prompt, answer = content.text[: content.learnt_from], content.text[content.learnt_from :]
            is_templated = self.control.is_templated(content.text)
        elif self.tokenizer.chat_template:
            (prompt, answer), is_templated = (message["content"] for message in content.messages), True
            stop = self._template(content).ending.stop
            answer, end = answer.rstrip().removesuffix(stop) if answer.rstrip().endswith(stop) else answer, stop
        else:
            request, answer = _request_and_answer(content)
            prompt, is_templated = f"{request}\n\n", request.startswith(self.control.names)
        answer = answer.removesuffix(end)
        if not is_templated:
            prompt, answer = self._quoted([prompt, answer], content)
        text = prompt + answer + end
        # One text of a pair may be the other's beginning. Then its answer is to stop there.
        return Transcript(text, [(len(prompt), len(text))] * bool(answer.strip() or content.learnt_from), {end})

    def _within_reach(self, chat: list[Message]) -> list[Message]:
        """Leave out the messages of a long chat that surely begin past the limit. A template may drop reasoning."""
        tokens = 0
        for count, message in enumerate(chat if len(chat) > _LONG_CHAT_MESSAGES else ()):
            if tokens > self.max_length and chat[count - 1]["role"] == "assistant":
                return chat[:count]
            said = message["content"].rpartition(reasoning.THINK.closing)[2].strip()
            tokens += len(self.control.encode(said, self.max_length)) if tokens <= self.max_length else 0
        return chat

    def _without_own_end(self, message: Message, content: Content) -> Message:
        """Remove a stop token that was appended to an answer. The template writes one itself."""
        for stop in self._stops if message["role"] == "assistant" and "controlTokens" not in self.allow else ():
            answer = message["content"].rstrip()
            if answer.endswith(stop) and answer.removesuffix(stop)[-1:].strip():
                content.remarks.warnings.add(_OWN_END)
                return message | {"content": answer.removesuffix(stop)}
        return message

    def _quoted(self, values: list[Any], content: Content) -> list[Any]:
        quoted: list[Any] = values if "controlTokens" in self.allow else self.control.quote(values)
        if any(ours != theirs for ours, theirs in zip(quoted, values, strict=True)):
            content.remarks.warnings.add(_QUOTED)
        return quoted

    def _seq2seq(self, content: Content) -> Encoded:
        if content.text is not None:
            raise invalid(f"{content.location}: an encoder-decoder model needs requests and answers, not text")
        texts = [text.removesuffix(self._end) for text in _request_and_answer(content, any_history=True)]
        request, answer = self._quoted(texts, content)
        source, target = (self.control.encode(text, self.max_length, True).ids for text in (request, answer))
        if hasattr(self.tokenizer, "tgt_lang") and len(target) <= self.max_length and GUARD not in answer:
            target = self.tokenizer(text_target=answer, verbose=False)["input_ids"]  # it names the target's language
        kept = source[: self.max_length], target[: self.max_length]
        supervised, truncated = np.repeat([False, True], [*map(len, kept)]), kept != (source, target)
        example = Example(np.array(kept[0] + kept[1], np.int32), supervised, truncated, kept[1] == target)
        return Encoded([example] if request.strip() and answer.strip() else [], {self._end}, truncated)


def _request_and_answer(content: Content, *, any_history: bool = False) -> tuple[str, str]:
    """Split a conversation, for a model without a template, into its earlier turns and its last one."""
    *request, last = content.messages
    if content.tools or any(message["role"] == "tool" or "tool_calls" in message for message in content.messages):
        raise ValueError(_NEEDS_A_TEMPLATE.format("tool calls need"))
    if content.images:
        raise ValueError(_NEEDS_A_TEMPLATE.format("images need"))
    if not any_history and any(message["role"] == "assistant" for message in request):
        raise ValueError(_NEEDS_A_TEMPLATE.format("a chat of several turns needs"))
    answer = last["content"]
    if thought := last.get("reasoning_content"):
        content.remarks.warnings.add(INLINED_REASONING)
        answer = reasoning.THINK.block(thought) + answer
    return "\n\n".join(turn["content"] for turn in request), answer if messages.is_supervised(last) else ""
