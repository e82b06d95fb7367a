"""Works out, for one turn of the assistant, the prompt that the model would get and the text that it must write."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qlorajob_trainer.data import control_tokens
from qlorajob_trainer.data.rows import Remarks
from qlorajob_trainer.data.templates import USE_ANOTHER, ChatTemplate
from qlorajob_trainer.data.turns import Turn

INLINED_REASONING = (
    "the chat template has no place for the reasoning, so it is learnt between <think> and </think> before the answer. "
    "To learn the answer alone, add the reasoning's key to spec.dataset.ignore."
)
_LANDMARK = "QlorajobLandmark"
_ALLOW_IT = "or add droppedText to spec.dataset.allow"
_TEXTS = {"system": "a system prompt", "user": "a message of the user", "tool": "the results of tools"}


@dataclass(frozen=True)
class Completion:
    prompt: str
    written: str
    """What the model must write, up to and including `stop`."""
    stop: str
    whole: str
    """The conversation as the template renders it, with this turn as its last."""
    splits_space: bool
    """Whether the prompt's reasoning tags end in white space that a tokenizer would join to the first written."""


@dataclass(frozen=True)
class TurnRenderer:
    """Renders the turns of one row. It raises ValueError where the template would lose part of the row."""

    template: ChatTemplate
    tools: list[dict[str, Any]]
    remarks: Remarks
    allows_dropping: bool

    def render(self, turns: Sequence[Turn], as_prompt: bool = False) -> str:
        return self.template.render([turn.message for turn in turns], self.tools, as_prompt)

    def completion(self, turns: Sequence[Turn], unchecked: int) -> Completion:
        """Return the last turn's completion. Check that its prompt has the `unchecked` turns that come just before."""
        *context, turn = turns
        prompt = self.render(context, as_prompt=True)
        self._require_context(context, unchecked, prompt)
        prefill = self.template.tags.prefill(prompt)
        whole = self.render(turns)
        written = self._with_reasoning(self._as_last_turn(turns, prompt, prefill, whole), turn, prefill)
        self._require_answer(turn, written)
        written = self.template.tags.after_prefill(written, prefill)
        written, ending = self.template.ended(written, "tool_calls" in turn.message)
        if not ending.is_own:
            self.remarks.warnings.add(
                f"the chat template ends a turn with no token of this model, so answers end with {ending.stop}."
            )
        return Completion(prompt, written, ending.stop, whole, prefill[-1:].isspace() and written[0].isspace())

    def _as_last_turn(self, turns: Sequence[Turn], prompt: str, prefill: str, whole: str) -> str:
        """Return what the template writes for the last turn, from where the generation prompt has its tags."""
        header = prompt.removesuffix(prefill)
        if not whole.startswith(header.rstrip()):
            # The earlier turns differ too, as where Mistral moves the system prompt. Only what follows them matters.
            *earlier, before, last = turns
            marked = Turn(before.number, before.message | {"content": before.message["content"] + _LANDMARK})
            header = self.render([*earlier, marked], as_prompt=True).removesuffix(prefill).rpartition(_LANDMARK)[2]
            whole = self.render([*earlier, marked, last]).rpartition(_LANDMARK)[2]
        if whole.startswith(header):
            return whole[len(header) :]
        if whole.startswith(header.rstrip()):
            return whole[len(header.rstrip()) :].lstrip()
        problem = f"it begins message {turns[-1].number} in another way than its generation prompt, {prompt[-40:]!r}"
        raise ValueError(f"{problem}: set spec.model.chatTemplate or spec.model.chatTemplateArgs so that they agree")

    def _with_reasoning(self, written: str, turn: Turn, prefill: str) -> str:
        """Put back the reasoning that the template has dropped, and close a block that the prompt has opened."""
        tags = self.template.tags
        inside = tags.after_opening(written)
        if prefill and inside != written.lstrip() and (tags.closing not in inside or inside.startswith(tags.opening)):
            written = inside  # some templates open a block whatever the message holds
        if not turn.reasoning:
            is_left_open = prefill and tags.closing not in prefill and tags.closing not in written
            return tags.block("") + written if is_left_open else written
        before, answer, _ = written.rpartition(turn.answer.strip() or _LANDMARK)
        is_kept = _contains(before if answer else written, turn.reasoning.strip())
        if tags.closing in prefill:
            problem = f"its generation prompt rules out the reasoning in message {turn.number}"
            self._dropped("the reasoning", problem, f"turn thinking on in spec.model.chatTemplateArgs, {_ALLOW_IT}")
            return written.partition(tags.closing)[2] if is_kept else written
        if is_kept and (not self.template.own_tags or tags.closing in written):
            return written
        self.remarks.warnings.update([INLINED_REASONING] * (not self.template.own_tags))
        rest = tags.after_empty_block(written)
        return turn.block + written.lstrip("\n") if rest is None else tags.opening + turn.reasoning + rest

    def _require_context(self, context: Sequence[Turn], unchecked: int, prompt: str) -> None:
        if any(not _contains(prompt, tool["function"]["name"]) for tool in self.tools):
            raise ValueError(f"it drops the tools: {USE_ANOTHER}")
        for index in range(len(context) - unchecked, len(context)):
            message = context[index].message
            if message["role"] == "assistant" or _contains(prompt, message["content"].strip()):
                continue
            # A template may also have rewritten it, as those do that take a switch such as /no_think out.
            marked = Turn(0, message | {"content": _LANDMARK})
            if _LANDMARK not in self.render([*context[:index], marked, *context[index + 1 :]], as_prompt=True):
                what = _TEXTS[message["role"]]
                self._dropped(what, f"it drops {what} (message {context[index].number})")

    def _require_answer(self, turn: Turn, written: str) -> None:
        functions = [call["function"] for call in turn.message.get("tool_calls", ())]
        words = _words_of([[function["name"], function["arguments"]] for function in functions])
        if any(written.count(word) < count for word, count in Counter(words).items()):
            self._dropped("a tool call", f"it drops the tool calls in message {turn.number}")
        if not _contains(written, turn.answer.strip()):
            if not functions:
                raise ValueError(f"it drops or rewrites the answer in message {turn.number}")
            self._dropped("the text beside a tool call", f"it drops the text beside the call in message {turn.number}")

    def _dropped(self, what: str, problem: str, advice: str = f"{USE_ANOTHER}, {_ALLOW_IT}") -> None:
        if not self.allows_dropping:
            raise ValueError(f"{problem}: {advice}")
        self.remarks.warnings.add(f"the chat template drops {what}.")


def _words_of(value: Any) -> list[str]:
    """Return a word from each key and each string. Templates escape the rest in their own ways."""
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return [word for part in parts for word in _words_of(part)]
    return re.findall(r"[A-Za-z0-9]+", value)[:1] if isinstance(value, str) else []


def _contains(text: str, part: str) -> bool:
    """Say whether the text contains the part, either verbatim or as a template's `tojson` escapes it."""
    escaped = (control_tokens.with_plain_guards(json.dumps(part, ensure_ascii=only)[1:-1]) for only in (False, True))
    return part in text or any(each in text for each in escaped)
