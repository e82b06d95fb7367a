"""From contents to tokens, with the supervised ones marked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jinja2
import numpy as np
from numpy.typing import NDArray

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import templates
from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.templates import Span

T = TypeVar("T")


@dataclass(frozen=True)
class Example:
    """For an encoder-decoder, the supervised tokens are the decoder's and the others the encoder's."""

    tokens: NDArray[np.int32]
    supervised: NDArray[np.bool_]
    was_cut: bool = False

    @property
    def supervised_count(self) -> int:
        return int(self.supervised.sum())


@dataclass(frozen=True)
class Encoder:
    tokenizer: Any
    max_length: int
    is_encoder_decoder: bool = False

    def encode(self, contents: Sequence[Content]) -> list[Example]:
        """Many of one format at once, as the tokenizer is faster so."""
        if not contents:
            return []
        return self._pairs(contents) if self.is_encoder_decoder else self._causal(contents)

    def _causal(self, contents: Sequence[Content]) -> list[Example]:
        templated = bool(self.tokenizer.chat_template) and contents[0].text is None
        render = (lambda content: templates.render(content, self.tokenizer)) if templated else self._plain
        rendered = [_with_place(render, content) for content in contents]
        encoding = self.tokenizer(
            [text for text, _ in rendered],
            add_special_tokens=not templated,  # a template writes its own
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,
        )
        rows = zip(encoding["input_ids"], encoding["offset_mapping"], rendered, strict=True)
        return [self._marked(tokens, offsets, spans) for tokens, offsets, (_, spans) in rows]

    def _plain(self, content: Content) -> tuple[str, list[Span]]:
        prompt, answer = "", content.text
        if answer is None:
            request, answer = templates.request_and_answer(content)
            prompt = f"{request}\n\n"
        end = self.tokenizer.eos_token or ""
        text = prompt + answer.removesuffix(end) + end
        return text, [(len(prompt), len(text))] if answer.strip() else []

    def _marked(self, tokens: list[int], offsets: list[Span], spans: list[Span]) -> Example:
        starts, ends = np.array(offsets[: self.max_length]).reshape(-1, 2).T
        supervised = np.zeros(len(starts), bool)
        for first, last in spans:
            supervised |= (starts < last) & (np.maximum(ends, starts + 1) > first)
        supervised[:1] = False  # nothing comes before the first token to predict it from
        return Example(np.array(tokens[: self.max_length], np.int32), supervised, len(tokens) > self.max_length)

    def _pairs(self, contents: Sequence[Content]) -> list[Example]:
        if contents[0].text is not None:
            message = f"{contents[0].place}: an encoder-decoder model needs requests and answers, not plain text"
            raise Diagnosed(Reason.DATASET_INVALID, message)
        pairs = [_with_place(lambda each: templates.request_and_answer(each, any_history=True), c) for c in contents]
        sources = self.tokenizer([request for request, _ in pairs], verbose=False)["input_ids"]
        targets = self.tokenizer(text_target=[answer for _, answer in pairs], verbose=False)["input_ids"]
        examples = []
        for source, target, (request, answer) in zip(sources, targets, pairs, strict=True):
            kept = source[: self.max_length], target[: self.max_length] if request.strip() and answer.strip() else []
            supervised = np.repeat([False, True], [len(part) for part in kept])
            was_cut = max(len(source), len(target)) > self.max_length
            examples.append(Example(np.array(kept[0] + kept[1], np.int32), supervised, was_cut))
        return examples


def _with_place(render: Callable[[Content], T], content: Content) -> T:
    try:
        return render(content)
    except (jinja2.TemplateError, TypeError, ValueError) as error:
        message = f"{content.place}: the chat template cannot be used: {error}"
        raise Diagnosed(Reason.TOKENIZER_MISCONFIGURED, message) from None
