"""Joins a conversation's turns into as few texts as teach each turn after the prompt that it would really get.

Most templates give one text. Where a template rewrites a turn once another follows, as Qwen3's drops its reasoning, the
next turn begins a text of its own.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from qlorajob_trainer.data.completions import Completion, TurnRenderer
from qlorajob_trainer.data.templates import TEMPLATE_ERRORS
from qlorajob_trainer.data.turns import Turn

Span = tuple[int, int]


@dataclass
class Transcript:
    """A text as the model reads it, with the spans that it must learn to write."""

    text: str = ""
    spans: list[Span] = field(default_factory=list)
    stops: set[str] = field(default_factory=set)
    """The tokens that end the spans."""
    breaks: list[int] = field(default_factory=list)
    """Positions that no token may lie across."""
    image_starts: list[int] = field(default_factory=list)

    def add(self, start: int, completion: Completion) -> None:
        self.spans.append((start, start + len(completion.written)))
        self.stops.add(completion.stop)
        self.breaks += [start] * completion.splits_space

    def with_images(self, token: str, replacements: Sequence[str]) -> "Transcript":
        """Replace each `token` with the tokens that stand for its image."""
        found = zip(re.finditer(re.escape(token), self.text), replacements, strict=False)
        growth = {match.start(): len(replacement) - len(token) for match, replacement in found}

        def moved(position: int) -> int:
            return position + sum(more for start, more in growth.items() if start < position)

        first, *rest = self.text.split(token)
        text = first + "".join(replacement + piece for replacement, piece in zip(replacements, rest, strict=False))
        spans = [(moved(start), moved(end)) for start, end in self.spans]
        return Transcript(text, spans, self.stops, [*map(moved, self.breaks)], [*map(moved, growth)])


def of(turns: Sequence[Turn], renderer: TurnRenderer) -> Iterator[Transcript]:
    """Yield the transcripts in order. Each is rendered only when it is asked for."""
    supervised = [index for index, turn in enumerate(turns) if turn.is_supervised]
    if not supervised:
        return
    if len(supervised) > 2 and (stitched := _stitched(turns, supervised, renderer)):
        transcript, completion = stitched
    else:
        transcript = Transcript()
        for before, index in itertools.pairwise([-1, *supervised]):
            completion = renderer.completion(turns[: index + 1], index - before - 1)
            if not completion.prompt.startswith(transcript.text):
                yield transcript
                transcript = Transcript()
            transcript.text = completion.prompt + completion.written
            transcript.add(len(completion.prompt), completion)
    # What follows the last stop teaches nothing. It stays, since the data's digest in released outputs includes it.
    whole = completion.whole if turns[-1].is_supervised else renderer.render(turns)
    if whole.startswith(transcript.text):
        transcript.text = whole
    yield transcript


def _stitched(
    turns: Sequence[Turn], supervised: list[int], renderer: TurnRenderer
) -> tuple[Transcript, Completion] | None:
    """Render each turn after only the opening and the turn before, since all that precede it take quadratic time.

    Return the transcript and the last turn's real completion, or None if the pieces do not add up to that.
    """
    opening = turns[: next(index for index, turn in enumerate(turns) if index and turn.message["role"] == "assistant")]
    last = renderer.completion(turns[: supervised[0] + 1], supervised[0])
    transcript, pieces, length = Transcript(), [last.prompt, last.written], len(last.prompt) + len(last.written)
    transcript.add(len(last.prompt), last)
    try:
        opening_prompt = renderer.render(opening, as_prompt=True)
        for before, index in itertools.pairwise(supervised):
            known = opening_prompt + last.written
            last = renderer.completion([*opening, *turns[before : index + 1]], index - before - 1)
            if not last.prompt.startswith(known):
                return None
            pieces += [last.prompt[len(known) :], last.written]
            transcript.add(length + len(pieces[-2]), last)
            length += len(pieces[-2]) + len(last.written)
    except TEMPLATE_ERRORS:
        return None  # the whole conversation shows whether the fault is real
    exact, transcript.text = renderer.completion(turns[: supervised[-1] + 1], 0), "".join(pieces)
    return (transcript, exact) if transcript.text == exact.prompt + exact.written else None
