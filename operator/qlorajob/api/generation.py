"""What `qlorajob generate` and the process that loads the model say to each other. Both are of one release."""

from qlorajob.api.base import Model
from qlorajob.api.plan import Plan


class Questions(Model):
    plan: Plan
    """It names the base model, and has the finished output as its adapter."""
    prompts: list[str]
    system: str | None
    max_tokens: int


class Answer(Model):
    text: str
    is_cut: bool
    """Whether the answer reached the limit of tokens before the model ended it."""


class AnswerPair(Model):
    prompt: str
    base: Answer
    adapter: Answer
