"""Has the model answer `spec.evaluation.prompts`, each time with its likeliest token.

Each token takes a pass over the whole text. That needs no cache, so it works for every family and under every strategy.
"""

import numpy as np
from numpy.typing import NDArray

from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.evaluation.scoring import Scorer
from qlorajob_trainer.preflight.encoding import encoder_for, prompt_tokens
from qlorajob_trainer.preflight.setup import Setup

MOST_ANSWER_TOKENS = 128
_MOST_TOKENS = 2**15


class Sampler:
    def __init__(self, setup: Setup) -> None:
        """Tokenise the prompts as the data's are, and fail if one leaves the model no room to answer."""
        self._base, self._limit = setup.base, setup.base.max_length(_MOST_TOKENS)
        self._stops = {*setup.data.summary.stop_tokens, *setup.base.stop_tokens, setup.base.tokenizer.eos_token_id}
        self._prompts: list[NDArray[np.int32]] = []
        if not (prompts := setup.plan.evaluation.prompts):
            return
        encoder = encoder_for(setup.plan, setup.base)
        encoder.max_length = self._limit
        for number, prompt in enumerate(prompts):
            self._prompts.append(prompt_tokens(encoder, prompt, f"spec.evaluation.prompts[{number}]"))

    def answers(self, scorer: Scorer, step: int) -> list[str]:
        answers: list[list[int]] = [[] for _ in self._prompts]
        unfinished = list(range(len(answers)))
        if unfinished:
            scorer.tracer.begin("evaluation", step or None)
        while unfinished:
            tokens = scorer.next_tokens([self._so_far(self._prompts[at], answers[at]) for at in unfinished])
            going_on = {at: token for at, token in zip(unfinished, tokens, strict=True) if token not in self._stops}
            for at, token in going_on.items():
                answers[at].append(token)
            unfinished = [at for at in going_on if len(answers[at]) < self._room_after(self._prompts[at])]
        return [self._base.tokenizer.decode(answer) for answer in answers]

    def _room_after(self, prompt: NDArray[np.int32]) -> int:
        return min(MOST_ANSWER_TOKENS, self._limit - (0 if self._base.config.is_encoder_decoder else len(prompt)))

    def _so_far(self, prompt: NDArray[np.int32], answer: list[int]) -> Example:
        """Make an example whose last token stands in for the next one. A decoder gets only what is supervised."""
        tokens = np.array([*prompt, *answer, 0], np.int32)
        first = len(prompt) if self._base.config.is_encoder_decoder else len(tokens) - 1
        return Example(tokens, np.arange(len(tokens)) >= first)
