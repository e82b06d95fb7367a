"""Cleans a log's lines of the prefixes, escapes and wrappings that terminals, log collectors and launchers add.

It also splits a traceback that has been flattened into one line.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from qlorajob.diagnosis import prefixes
from qlorajob.diagnosis.prefixes import Speaker
from qlorajob_supervisor.protocol import records

_LONGEST_LINE = 4000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]|\x1b\][^\x07\x1b]{0,300}(?:\x07|\x1b\\)|[\x00\x08\ufeff]")
_TEXT_KEYS = ("log", "line", "message", "MESSAGE", "msg", "textPayload", "exc_info")
_BAR = re.compile(r"(?P<label>[^|]{0,80}?) *\d{1,3}%\|[^|]{0,400}\| *(?P<done>[\d.]+\w?)/\S{1,20} \[[^\]]{0,200}\]")
_TRAINING_LABEL = re.compile(r"\s*$|.*(?:epoch|train|step|iter)(?!.* split)", re.IGNORECASE)
_EXCEPTION_NAME = r"(?:[a-z_][\w]{0,40}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception)"
_FLATTENED_AT = re.compile(
    rf"""(?=\[rank\d{{1,6}}\]:)
    | (?<=\ )(?=Traceback\ \(most|File\ "|During\ handling\ of|The\ above\ exception|{_EXCEPTION_NAME}:\ )""",
    re.VERBOSE,
)
_GLUED = re.compile(r"(?<=[^\s\]:])(?=\[rank\d{1,6}\]:|Traceback \(most recent)")


class LogLine(NamedTuple):
    """One cleaned line, and who printed it."""

    text: str
    speaker: Speaker = prefixes.NOBODY
    bar_count: str | None = None
    """The count that a training's progress bar shows, if the line is such a bar."""


def normalise(raw: str, records_are_wrapped: bool = False) -> Iterator[LogLine]:
    """Yield the cleaned lines that one raw line holds.

    A record inside JSON counts only if a collector has wrapped them all, because a job could print such a line.
    """
    text, speaker = prefixes.split(_ESCAPES.sub("", raw))
    if text.startswith(records.MARK):
        yield LogLine(text)
    elif (inner := _unwrapped(text)) is not None:
        for part in re.split(r"\r\n|\r|\n", inner):
            if records_are_wrapped and part.startswith(records.MARK):
                yield LogLine(part)
            else:
                yield from _plain(*prefixes.split(_ESCAPES.sub("", part).replace(records.MARK, ""), speaker))
    else:
        yield from _plain(text, speaker)


def _plain(text: str, speaker: Speaker) -> Iterator[LogLine]:
    """Separate a line from a progress bar before it, and split it where several lines were joined."""
    if "%|" in text and (bar := _BAR.match(text)):
        yield LogLine("", speaker, bar["done"] if _TRAINING_LABEL.match(bar["label"]) else None)
        text, speaker = prefixes.split(text[bar.end() :].lstrip(), Speaker(None, speaker.source))
    flattened = len(text) > _LONGEST_LINE or ('File "' in text and (text.count('File "') > 1 or "Error: " in text))
    parts = (
        _FLATTENED_AT.split(text) if flattened else _GLUED.split(text) if "[rank" in text or "Trace" in text else [text]
    )
    for part in parts:
        part, speaker = prefixes.split(part, speaker) if part.startswith("[") else (part, speaker)
        if part.strip():
            yield LogLine(part[:_LONGEST_LINE].rstrip(), speaker)


def _unwrapped(text: str) -> str | None:
    """Return the text inside a collector's JSON line, or a traceback with its escaped newlines restored."""
    if text.startswith('{"') and any(f'"{key}"' in text for key in _TEXT_KEYS):
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError):
            return None
        parts = (fields.get(key) for key in _TEXT_KEYS)
        return "\n".join(part for part in parts if isinstance(part, str)) or None
    if "\\n" in text and re.search(r'\\n(\[rank\d+\]:)? +File \\?"', text):
        return text.replace("\\n", "\n").replace('\\"', '"').replace("\\'", "'")
    return None
