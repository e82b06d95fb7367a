"""Restores the lines that a log collector has split or put out of order."""

import re
from collections.abc import Iterable, Iterator

_CRI = re.compile(r"(?P<prefix>\S{20,40} (?P<stream>stdout|stderr)) (?P<tag>[PF])(?: |$)")
_LOGCLI = re.compile(r'(\d{4}-\d\d-\d\dT\S{9,30}) \{(?:\}|\w+=")')


def restore(raw_lines: Iterable[str]) -> Iterator[str]:
    """Yield whole lines in the order in which they were printed."""
    lines = list(filter(None, raw_lines))
    return _joined(reversed(lines) if _is_newest_first(lines) else lines)


def _is_newest_first(lines: list[str]) -> bool:
    """logcli prints the newest line first, unless it is given --forward. Its times may be whole seconds."""
    dated = [line for line in lines if _LOGCLI.match(line)]
    if len(dated) <= len(lines) / 2:
        return False
    first, last = (line.partition(" ")[0] for line in (dated[0], dated[-1]))
    if first != last:
        return first > last
    marks = [line for line in dated if "Traceback (most recent" in line or 'File "' in line]
    return bool(marks) and "Traceback" in marks[-1] and "Traceback" not in marks[0]


def _joined(lines: Iterable[str]) -> Iterator[str]:
    """A container runtime stores a long line, or one that was written in pieces, as parts tagged P and a last F."""
    begun: dict[str, str] = {}
    for line in lines:
        part = _CRI.match(line)
        if not part:
            yield line
            continue
        text = begun.pop(part["stream"], "") + line[part.end() :]
        if part["tag"] == "P":
            begun[part["stream"]] = text
        else:
            yield text
    yield from begun.values()
