"""Finds the secret values that a pod was given, and masks them in its output and its records."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import json
import os
import re
import urllib.parse
from pathlib import Path
from typing import Any, Container, Iterable, Iterator, TypeVar

from qlorajob_supervisor.launch import SECRET_PREFIX

_T = TypeVar("_T")

_MASK = b"[redacted]"
_PASSWORD_NAME = re.compile(
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|(^|_)PASS|_PWD|^(HF|QLORAJOB_\w+)_TOKEN)$", re.IGNORECASE
)
_KEY_NAME = re.compile(r"(TOKEN|(^|_|API|ACCESS|SECRET|PRIVATE)KEY(_ID)?)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:(?!\d+/)(\S+)@")
_DOCKER_LOGIN = re.compile(r'"(auth|password|identitytoken|registrytoken)"\s*:\s*("(?:[^"\\]|\\.)*")')
# Masking a value such as "1" would destroy the log, and one of middling length is masked only as a whole word.
_SHORTEST_WORD, _SHORTEST_ANYWHERE = 4, 8
_LARGEST_FILE = 2**16
_FIXED_VOCABULARY = ("why", "how", "phase", "corrections")


class Secrets:
    """A set of secret values, each in every spelling that a program is likely to print it in."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        spellings = {_encoded(spelling) for value in values for spelling in _spellings(value.strip())}
        self._anywhere = sorted((each for each in spellings if len(each) >= _SHORTEST_ANYWHERE), key=len, reverse=True)
        words = [re.escape(each) for each in spellings if _SHORTEST_WORD <= len(each) < _SHORTEST_ANYWHERE]
        self._words = re.compile(rb"(?<![^\W_])(?:%s)(?![^\W_])" % b"|".join(words)) if words else None

    @classmethod
    def of(cls, variables: Container[str] = (), paths: Iterable[str] = ()) -> Secrets:
        """Collect the values of the variables and files that came from a Secret, and of variables named like one."""
        values = [text for path in paths for text in _contents(Path(path))]
        for name, value in os.environ.items():
            is_key = _KEY_NAME.search(name) and len(value) >= _SHORTEST_ANYWHERE  # TEXT_KEY=text is no secret
            if is_key or name in variables or name.startswith(SECRET_PREFIX) or _PASSWORD_NAME.search(name):
                values.append(value)
            values += _URL_PASSWORD.findall(value)
        return cls([*values, *(part for value in values for part in _registry_logins(value))])

    def mask(self, content: bytes) -> bytes:
        for secret in self._anywhere:
            content = content.replace(secret, _MASK)
        return self._words.sub(_MASK, content) if self._words else content

    def mask_text(self, text: str) -> str:
        return self.mask(_encoded(text)).decode(errors="replace")

    def mask_fields(self, value: _T) -> _T:
        """Mask each text in a record. This comes before it is encoded, as JSON would respell a secret."""
        masked: Any = value
        if isinstance(value, str):
            masked = self.mask_text(value)
        elif isinstance(value, list):
            masked = [self.mask_fields(item) for item in value]
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            free = {name: self.mask_fields(item) for name, item in vars(value).items() if name not in _FIXED_VOCABULARY}
            masked = dataclasses.replace(value, **free)
        return masked  # type: ignore[no-any-return]


def _registry_logins(value: str) -> Iterator[str]:
    """Yield the passwords and tokens in a Docker config, which a program would print without the rest of it."""
    for name, secret in _DOCKER_LOGIN.findall(value):
        with contextlib.suppress(ValueError):
            yield (text := json.loads(secret))
            if name == "auth":
                yield base64.b64decode(text).decode().partition(":")[2]


def _spellings(value: str) -> Iterator[str]:
    """Yield a value as it is, as Python, JSON and URLs escape it, and a line at a time."""
    raw = _encoded(value)
    yield from (value, repr(value)[1:-1], repr(f'{value}"')[1:-2], repr(raw)[2:-1])
    yield from (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
    yield from (urllib.parse.quote(raw), urllib.parse.quote(raw, safe=""), urllib.parse.quote_plus(raw))
    yield from (line.strip() for line in value.splitlines())


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _contents(path: Path) -> Iterator[str]:
    """Yield the text of a mounted Secret's files. A mount with a subPath is one file."""
    for file in (path, *(path / name for name in next(os.walk(path), ("", [], []))[2])):
        with contextlib.suppress(OSError, UnicodeError):
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                yield file.read_text(encoding="utf-8")
