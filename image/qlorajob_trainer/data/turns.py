"""Takes a message's reasoning apart from its answer, and spells both as the chat template expects them."""

from dataclasses import dataclass

from qlorajob_trainer.data import control_tokens, messages, reasoning
from qlorajob_trainer.data.messages import Message
from qlorajob_trainer.data.reasoning import Tags
from qlorajob_trainer.data.rows import Remarks
from qlorajob_trainer.data.templates import ChatTemplate


@dataclass(frozen=True)
class Turn:
    """A message, spelled for the template. In `reasoning` and `answer` the two are apart, wherever it has them."""

    number: int
    message: Message
    is_supervised: bool = False
    answer: str = ""
    reasoning: str = ""
    block: str = ""
    """The reasoning with its tags."""


def spell(number: int, message: Message, template: ChatTemplate, remarks: Remarks) -> Turn:
    """Put a message's reasoning under the keys that templates read, unless it is in tags and must stay there."""
    if message["role"] != "assistant":
        return Turn(number, message)
    tags, is_supervised = template.tags, messages.is_supervised(message)
    if is_supervised and number == 1:
        remarks.warnings.add("the assistant speaks first, and that message is read but not learnt.")
    block, thought, answer = "", "", message["content"]
    if "reasoning_content" in message or template.own_tags or template.takes_reasoning:  # or else tags are mere text
        block, thought, answer = _taken_apart(message, tags, remarks)
    if tags.closing in template.source and tags.closing in thought + answer:  # it would cut the text there
        remarks.warnings.add(f"an answer has {tags.closing} where it ends no reasoning, so it is learnt as text.")
        block = tags.block(_quoted(thought, tags)) if tags.closing in thought else block
        thought, answer = _quoted(thought, tags), _quoted(answer, tags)
    if template.takes_reasoning or "reasoning_content" in message:
        spelled = message | {"content": answer} | (reasoning.keys(thought) if thought else {})
    else:
        spelled = message | {"content": block + answer}
    return Turn(number, spelled, is_supervised and number > 1, answer, thought, block)


def _taken_apart(message: Message, tags: Tags, remarks: Remarks) -> tuple[str, str, str]:
    """Return a message's reasoning with its tags and without them, and its answer."""
    content, thought = message["content"], message.get("reasoning_content", "")
    for spelling in (tags, reasoning.THINK):
        parts = spelling.split(content)
        if parts and (not thought or parts[1].strip() in ("", thought.strip())):  # some exports have it twice
            thought = thought or parts[1]
            return parts[0] if spelling is tags and parts[1] == thought else tags.block(thought), thought, parts[2]
        if not (parts or thought) and content.lstrip().startswith(spelling.opening):
            remarks.warnings.add("the reasoning never ends, so it is closed, and is learnt with no answer.")
            thought, content = content.lstrip().removeprefix(spelling.opening).strip(), ""
    return tags.block(thought) if thought else "", thought, content


def _quoted(text: str, tags: Tags) -> str:
    for tag in (tags.opening, tags.closing):
        text = text.replace(tag, control_tokens.guarded(tag))
    return text
