"""Tokenises conversations and texts, and computes the mask of the tokens that the loss covers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jinja2
import numpy as np
from numpy.typing import NDArray

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import templates
from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.rows import invalid
from qlorajob_trainer.data.templates import Span

T = TypeVar("T")


@dataclass(frozen=True)
class Example:
    """One row's tokens and loss mask. An encoder-decoder's decoder gets the supervised ones, its encoder the rest."""

    tokens: NDArray[np.int32]
    supervised: NDArray[np.bool_]
    truncated: bool = False

    @property
    def supervised_count(self) -> int:
        return int(self.supervised.sum())


@dataclass(frozen=True)
class Encoder:
    """Turns conversations and texts into examples of at most `max_length` tokens."""

    tokenizer: Any
    max_length: int
    is_encoder_decoder: bool = False

    def encode(self, contents: Sequence[Content]) -> list[Example]:
        """Encode contents of one format together, because the tokenizer is faster on a batch."""
        encode = self._seq2seq if self.is_encoder_decoder else self._causal
        return encode(contents) if contents else []

    def _causal(self, contents: Sequence[Content]) -> list[Example]:
        templated = bool(self.tokenizer.chat_template) and contents[0].text is None
        render = partial(templates.render, tokenizer=self.tokenizer) if templated else self._without_template
        rendered = [_or_diagnose(render, content) for content in contents]
        options = {"return_offsets_mapping": True, "return_attention_mask": False, "verbose": False}
        # A chat template writes its own special tokens.
        encoding = self.tokenizer([text for text, _ in rendered], add_special_tokens=not templated, **options)
        rows = zip(encoding["input_ids"], encoding["offset_mapping"], rendered, strict=True)
        return [self._masked(tokens, offsets, spans) for tokens, offsets, (_, spans) in rows]

    def _without_template(self, content: Content) -> tuple[str, list[Span]]:
        prompt, answer = "", content.text
        if answer is None:
            request, answer = templates.request_and_answer(content)
            prompt = f"{request}\n\n"
        end = self.tokenizer.eos_token or ""
        text = prompt + answer.removesuffix(end) + end
        return text, [(len(prompt), len(text))] if answer.strip() else []

    def _masked(self, tokens: list[int], offsets: list[Span], spans: list[Span]) -> Example:
        starts, ends = np.array(offsets[: self.max_length]).reshape(-1, 2).T
        supervised = np.zeros(len(starts), bool)
        for first, last in spans:
            supervised |= (starts < last) & (np.maximum(ends, starts + 1) > first)
        supervised[:1] = False  # nothing comes before the first token to predict it from
        return Example(np.array(tokens[: self.max_length], np.int32), supervised, len(tokens) > self.max_length)

    def _seq2seq(self, contents: Sequence[Content]) -> list[Example]:
        if contents[0].text is not None:
            raise invalid(f"{contents[0].location}: an encoder-decoder model needs requests and answers, not text")
        pairs = [_or_diagnose(partial(templates.request_and_answer, any_history=True), each) for each in contents]
        sources = self.tokenizer([request for request, _ in pairs], verbose=False)["input_ids"]
        targets = self.tokenizer(text_target=[answer for _, answer in pairs], verbose=False)["input_ids"]
        examples = []
        for source, target, (request, answer) in zip(sources, targets, pairs, strict=True):
            kept = source[: self.max_length], target[: self.max_length] if request.strip() and answer.strip() else []
            supervised = np.repeat([False, True], [len(part) for part in kept])
            truncated = max(len(source), len(target)) > self.max_length
            examples.append(Example(np.array(kept[0] + kept[1], np.int32), supervised, truncated))
        return examples


def _or_diagnose(render: Callable[[Content], T], content: Content) -> T:
    try:
        return render(content)
    except (jinja2.TemplateError, TypeError, ValueError) as error:
        message = f"{content.location}: the chat template cannot be used: {error}"
        raise Diagnosed(Reason.TOKENIZER_MISCONFIGURED, message) from None
