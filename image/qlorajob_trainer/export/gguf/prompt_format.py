"""Learns from trial conversations what text a chat template puts around each message.

Ollama cannot run Jinja. Whatever the template's logic is, this text is all that a plain conversation gets from it.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from qlorajob_trainer.data.messages import Message
from qlorajob_trainer.data.templates import TEMPLATE_ERRORS

Render = Callable[[Sequence[Message]], str]
"""Returns the prompt for the answer to a conversation."""

SYSTEM = "TrialSystem"
"""Stands for the system prompt in a format's text. Some templates put it before the last question."""
_MESSAGE = "TrialMessage"
# A template that escapes, cuts or rewrites messages does not leave this as it is.
_AWKWARD = 'It\'s "5" < 6 & \\ é\n\n  {x}, ' + "and so on, " * 200


@dataclass(frozen=True)
class PromptFormat:
    """The text before each message of a conversation, and after its last."""

    only_question: str
    first_question: str
    answer: str
    later_question: str
    last_question: str
    ending: str

    def render(self, texts: Sequence[str], system: str) -> str:
        """Return the prompt for questions and answers in turn."""
        between = [self.answer, self.later_question] * (len(texts) // 2)
        gaps = [self.first_question, *between[:-1], self.last_question] if between else [self.only_question]
        parts = zip([*gaps, self.ending], [*texts, ""], strict=True)
        return "".join(gap.replace(SYSTEM, system) + text for gap, text in parts)


def learn(render: Render, has_system: bool) -> PromptFormat | None:
    """Return the format, or None if it would not give exactly the template's prompts or would lose a message."""
    system = SYSTEM * has_system
    try:
        only, ending = re.split(_MESSAGE, render(_conversation([_MESSAGE], system)))
        first, answer, later, _, last, _ = re.split(_MESSAGE, render(_conversation([_MESSAGE] * 5, system)))
        found, system = PromptFormat(only, first, answer, later, last, ending), f"{_AWKWARD}system" * has_system
        for count in (1, 3, 5, 9):
            texts = [f"{_AWKWARD}{number}." for number in range(count)]
            prompt = render(_conversation(texts, system))
            if prompt != found.render(texts, system) or system not in prompt:
                return None
    except TEMPLATE_ERRORS:
        return None
    return found


def trims(render: Render) -> bool:
    """Say whether the template removes the white space around a question."""
    return f" {_MESSAGE}\t" not in render(_conversation([f" {_MESSAGE}\t"], ""))


def _conversation(texts: Sequence[str], system: str) -> list[Message]:
    turns = [{"role": "assistant" if number % 2 else "user", "content": text} for number, text in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns
