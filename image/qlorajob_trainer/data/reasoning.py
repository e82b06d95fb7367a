"""Knows how families mark a model's reasoning, in an answer and at the end of a generation prompt."""

import functools
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Tags:
    opening: str
    closing: str
    gap: str = ""
    """What stands between the closing tag and the answer."""

    def block(self, reasoning: str) -> str:
        return f"{self.opening}\n{reasoning}\n{self.closing}{self.gap}"

    def split(self, content: str) -> tuple[str, str, str] | None:
        """Split an answer that begins with reasoning into that block, the reasoning in it, and the rest.

        Where a prompt opened the block, only its closing tag was saved. One after a space or a quote is a mention.
        """
        before, closing, after = content.partition(self.closing)
        is_opened = before.lstrip().startswith(self.opening)
        if not closing or not (is_opened or (self.opening not in before and before[-1:] not in " `'\"(")):
            return None
        reasoning, answer = before.lstrip().removeprefix(self.opening), after.lstrip("\n")
        block = content.removesuffix(answer) if is_opened else self.opening + content.removesuffix(answer)
        return block, reasoning.strip("\n") if reasoning.strip() else "", answer

    def prefill(self, prompt: str) -> str:
        """Return the tags at the end of a generation prompt, with which it opens reasoning or rules it out."""
        found = self._tags_at_the_end.search(prompt[-80:])
        return found[0] if found else ""

    def after_opening(self, written: str) -> str:
        return written.lstrip().removeprefix(self.opening).lstrip()

    def after_empty_block(self, written: str) -> str | None:
        """Return the text from the closing tag on, if it begins with a block that has nothing in it."""
        rest = self.after_opening(written)
        return rest if rest.startswith(self.closing) else None

    def after_prefill(self, written: str, prefill: str) -> str:
        """Remove from a whole turn the tags that the prompt has written already, however each spaces them."""
        if written.startswith(prefill):
            return written[len(prefill) :]
        rest = written.lstrip().removeprefix(self.opening)
        if self.closing in prefill:
            rest = rest.lstrip().removeprefix(self.closing)
        return rest.lstrip() if prefill[-1].isspace() else rest

    @functools.cached_property
    def _tags_at_the_end(self) -> re.Pattern[str]:
        return re.compile(rf"({re.escape(self.opening)}\s*)?({re.escape(self.closing)}\s*)?\Z")


THINK = Tags("<think>", "</think>", "\n\n")
_FAMILIES = (THINK, Tags("<|channel>thought", "<channel|>"), Tags("[THINK]", "[/THINK]"))


def tags_of(template: str) -> Tags | None:
    """Return the tags that a chat template's source mentions."""
    return next((tags for tags in _FAMILIES if tags.opening in template or tags.closing in template), None)


def keys(reasoning: str) -> dict[str, str]:
    """Return a message's reasoning under each key that templates read. transformers adds `thinking`."""
    return {"reasoning_content": reasoning, "reasoning": reasoning}
