"""Tokenises text in which a template's control tokens are real, and those that a user's text quotes are not.

A quoted token gets a guard after its first character, which no template and no tokenizer recognises it through. A copy
of the tokenizer removes the guard once it has found the real tokens. transformers' own `sanitize_control_tokens` gives
no offsets to compute a mask from, and would also quote the markers that people write on purpose.
"""

import functools
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from tokenizers import Tokenizer

GUARD = "\ufdd0\ufdef"  # Unicode keeps these noncharacters for a program's internal use
_ESCAPED_GUARD = json.dumps(GUARD)[1:-1]
_WRITTEN_ON_PURPOSE = re.compile(
    r"think|thought|reasoning|<\|channel>|<channel\|>|fim|python_tag|DSML|\[ARGS\]|arg_(key|value)"
    r"|(tool|function).?(call|response|result|output|list|sep)|tools>|AVAILABLE_TOOLS|<\|\"\|>",
    re.IGNORECASE,
)
# Tokens this far from a cut in the text are the same as without the cut.
_MARGIN_TOKENS = 64
_USUAL_CHARACTERS_PER_TOKEN = 6


def with_plain_guards(text: str) -> str:
    """Restore the guards that a template's `tojson` has escaped."""
    return text.replace(_ESCAPED_GUARD, GUARD)


class ControlTokens:
    def __init__(self, tokenizer: Any, is_encoder_decoder: bool, own_tokens: Collection[str] = ()) -> None:
        """`own_tokens` are those that a user has added. A template's mention makes none of them a control token."""
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = False
        added = tokenizer.added_tokens_decoder
        self.ids: dict[str, int] = {token.content: at for at, token in added.items() if not token.content.isspace()}
        """Every token that was added to the vocabulary."""
        template = str(tokenizer.chat_template)
        # DeepSeek's role tokens are not marked as special. T5's sentinels are, and its data is meant to hold them.
        mentioned = {name for name in self.ids if name in template and name not in own_tokens}
        found = [token.content for token in added.values() if token.special or token.content in mentioned]
        found = [tokenizer.eos_token, tokenizer.pad_token] if is_encoder_decoder else found
        self.names = tuple(name for name in found if name and name[1:] and not _WRITTEN_ON_PURPOSE.search(name))
        """The tokens that give a conversation its structure."""
        self._pattern = re.compile(any_of(self.names))

    def quote(self, value: Any) -> Any:
        """Guard the control tokens in a string, or in all strings of a list or an object."""
        if isinstance(value, str):
            return self._pattern.sub(lambda found: guarded(found[0]), value)
        if isinstance(value, dict):
            return {self.quote(key): self.quote(item) for key, item in value.items()}
        return [self.quote(item) for item in value] if isinstance(value, list) else value

    def is_templated(self, text: str) -> bool:
        """Say whether a text begins or ends with a control token, as one that has been through a template does."""
        text = text.strip()
        return text.startswith(self.names) or text.endswith(self.names)

    def encode(self, text: str, limit: int, add_special_tokens: bool = False) -> Any:
        """Tokenise the text, or enough of it to pass `limit`. Tokenising takes a hundred bytes for each character."""
        size = (limit + _MARGIN_TOKENS) * _USUAL_CHARACTERS_PER_TOKEN
        while True:
            beginning = text[:size]
            tokenizer = self._unguarding if GUARD in beginning else self._backend
            encoding = tokenizer.encode(beginning, add_special_tokens=add_special_tokens)
            if size >= len(text) or len(encoding) > limit + _MARGIN_TOKENS:
                return encoding
            size *= 2

    @functools.cached_property
    def _unguarding(self) -> Tokenizer:
        settings = json.loads(self._backend.to_str())
        removal = {"type": "Replace", "pattern": {"String": GUARD}, "content": ""}
        settings["normalizer"] = {"type": "Sequence", "normalizers": [removal, *filter(None, [settings["normalizer"]])]}
        for token in settings["added_tokens"]:
            token["normalized"] &= token["content"] not in self.ids  # or it would be found after the removal
        for piece in settings["model"]["vocab"] if settings["model"]["type"] == "Unigram" else ():
            if piece[0] in self.names:
                piece[1] = -1e9  # Unigram would choose it from the plain text
        return Tokenizer.from_str(json.dumps(settings))


def guarded(token: str) -> str:
    return token[0] + GUARD + token[1:]


def any_of(tokens: Iterable[str]) -> str:
    """Return a pattern that matches the longest of the tokens that it can."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"
