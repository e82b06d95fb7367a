"""Cleans a log's lines of the prefixes and escapes that terminals, log collectors and launchers add.

It also splits a traceback that has been flattened into one line.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from qlorajob_supervisor.protocol import records

_LONGEST_LINE = 4000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]|\x1b\][^\x07\x1b]{0,300}(?:\x07|\x1b\\)|[\x00\x08\ufeff]")
_PREFIX = re.compile(
    r"""
      \[pod/[^\]\s]{1,400}\]\ ?                                                 # kubectl --prefix
    | \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)(?:\ std(?:out|err)\ [FP])?(?:\ |\t|$)
    | \d{4}-\d\d-\d\d\ \d\d:\d\d:\d\d(?:[.,]\d+)?(?:\ |\t)(?=\[rank|\ \ |Traceback|[\w.]{1,120}(?:Error|Exception)\b)
    | \[rank(?P<rank>\d{1,6})\]:\ ?
    | \[default\d{1,3}\]:                                                       # torchrun --tee
    | \[\d+,(?P<mpi_rank>\d{1,6})\]<std(?:out|err)>:
    | \((?:\w{1,40}\ )?pid=\d+[^)]{0,80}\)\ ?                                   # Ray
    | \ {0,3}\d{1,4}:\ (?!\d)                                                   # srun --label
    | (?:(?:worker|node|host|gpu)[\w.-]{0,40}\d|\d+\.\d+\.\d+\.\d+):\           # pdsh
    """,
    re.VERBOSE,
)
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
    """One cleaned line, with the rank that its prefix named."""

    text: str
    rank: int | None = None
    bar_count: str | None = None
    """The count that a training's progress bar shows, if the line is such a bar."""


def normalise(raw: str) -> Iterator[LogLine]:
    """Yield the cleaned lines that one raw line holds."""
    text, rank = _without_prefixes(_ESCAPES.sub("", raw))
    if text.startswith(records.MARK):
        yield LogLine(text)
    elif (inner := _unwrapped(text)) is not None:
        for part in re.split(r"\r\n|\r|\n", inner):
            yield from _plain(*_without_prefixes(_ESCAPES.sub("", part), rank))
    else:
        yield from _plain(text, rank)


def _plain(text: str, rank: int | None) -> Iterator[LogLine]:
    """Separate a line from a progress bar before it, and split it where several lines were joined."""
    if "%|" in text and (bar := _BAR.match(text)):
        yield LogLine("", rank, bar["done"] if _TRAINING_LABEL.match(bar["label"]) else None)
        text, rank = _without_prefixes(text[bar.end() :].lstrip())
    flattened = len(text) > _LONGEST_LINE or ('File "' in text and (text.count('File "') > 1 or "Error: " in text))
    parts = (
        _FLATTENED_AT.split(text) if flattened else _GLUED.split(text) if "[rank" in text or "Trace" in text else [text]
    )
    for part in parts:
        part, rank = _without_prefixes(part, rank)
        if part.strip():
            yield LogLine(part[:_LONGEST_LINE].rstrip(), rank)


def _without_prefixes(text: str, rank: int | None = None) -> tuple[str, int | None]:
    """Return a line without its prefixes, and the rank that they name."""
    position = 0
    while prefix := _PREFIX.match(text, position):
        position = prefix.end()
        if number := prefix["rank"] or prefix["mpi_rank"]:
            rank = int(number)
    return text[position:], rank


def _unwrapped(text: str) -> str | None:
    """Return the text inside a collector's JSON line, or a traceback with its escaped newlines restored."""
    if text.startswith('{"') and re.search(r'"(log|message|msg|textPayload)"', text):
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError):
            return None
        parts = (fields.get(key) for key in ("log", "message", "msg", "textPayload", "exc_info"))
        return "\n".join(part for part in parts if isinstance(part, str)) or None
    if "\\n" in text and re.search(r'\\n(\[rank\d+\]:)? +File \\?"', text):
        return text.replace("\\n", "\n").replace('\\"', '"').replace("\\'", "'")
    return None
