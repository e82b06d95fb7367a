"""Reduces a log of any size to a bounded number of lines, in time linear in its size.

The end is kept whole. Of the rest, only the surroundings of error lines that have not been seen before are kept, with
enough of the progress in between to show which errors the run survived.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator

from qlorajob_supervisor.protocol import keywords, records

CHUNK_BYTES = 2**20
_TAIL_BYTES, _TAIL_LINES = 2**18, 4000
_KEPT_BYTES = 2**18  # for the first excerpts, and again for the last
_LONGEST_LINE = 2**15
_LINES_BEFORE, _LINES_AFTER, _LINES_AFTER_SEVERE = 30, 8, 120
_HITS_PER_CHUNK = 60
_PROGRESS_LINES_PER_CHUNK = 4
_REMEMBERED_TEMPLATES = 20_000
_SEVERE_WORDS = (*keywords.SEVERE_WORDS, records.MARK.encode())
_PROGRESS = (b"'loss'", b'"loss"', b"loss=", b"loss:")
_LOWER_CASE = bytes(range(256)).lower()
_DIGITS = b"0123456789"


def skim(chunks: Iterable[bytes]) -> Iterator[str]:
    """Yield the lines worth parsing from a UTF-8 log, in their order."""
    excerpts = _Excerpts()
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) > CHUNK_BYTES + _TAIL_BYTES:
            end = _line_end(pending, CHUNK_BYTES)
            excerpts.add(bytes(pending[:end]))
            del pending[: end if end < CHUNK_BYTES else end - 256]  # a cut line overlaps, so no phrase is lost
    end = _line_end(pending, len(pending) - _TAIL_BYTES) if len(pending) > _TAIL_BYTES else 0
    earlier, tail = _split_off_last_lines(bytes(pending[end:]))
    excerpts.add(bytes(pending[:end]) + earlier)
    for block in (*excerpts.blocks(), tail):
        yield from block.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _split_off_last_lines(content: bytes) -> tuple[bytes, bytes]:
    lines = content.splitlines(keepends=True)
    return b"".join(lines[:-_TAIL_LINES]), b"".join(lines[-_TAIL_LINES:])


def _line_end(content: bytearray, limit: int) -> int:
    """Return the end of the last line before `limit`, or `limit` itself if that line is very long."""
    end = max(content.rfind(b"\n", 0, limit - 1), content.rfind(b"\r", 0, limit - 1)) + 1
    return end if end > limit - _LONGEST_LINE * 4 else limit


class _FirstAndLastBlocks:
    """Keeps the first and the last blocks that it is given, up to a size, each with its place in the log."""

    def __init__(self) -> None:
        self._first: list[tuple[int, bytes]] = []
        self._last: collections.deque[tuple[int, bytes]] = collections.deque()
        self._first_bytes = self._last_bytes = 0

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return itertools.chain(self._first, self._last)

    def keep(self, place: int, block: bytes) -> None:
        if self._first_bytes < _KEPT_BYTES:
            self._first.append((place, block))
            self._first_bytes += len(block)
            return
        self._last.append((place, block))
        self._last_bytes += len(block)
        while self._last_bytes > _KEPT_BYTES and len(self._last) > 1:
            self._last_bytes -= len(self._last.popleft()[1])


class _Excerpts:
    """Collects the blocks of lines around errors in the part of a log before its end."""

    def __init__(self) -> None:
        # Severe errors are kept apart, so that a flood of handled ones cannot push out a fatal one.
        self._severe, self._others = _FirstAndLastBlocks(), _FirstAndLastBlocks()
        self._places = itertools.count()
        self._seen: set[bytes] = set()
        self._before: list[bytes] = []

    def blocks(self) -> list[bytes]:
        return [block for _, block in sorted([*self._severe, *self._others])]

    def add(self, chunk: bytes) -> None:
        """Keep the surroundings of a chunk's new error lines, and its last few lines of progress."""
        # A line's template is the line without case and digits. A flood has few, and a dict finds them quickly.
        flat = chunk.replace(b"\r", b"\n").translate(_LOWER_CASE, _DIGITS)
        templates = flat.split(b"\n")
        distinct = dict.fromkeys(templates)
        new = b"\n".join(itertools.filterfalse(self._seen.__contains__, distinct))
        severe, others = _lines_with(_SEVERE_WORDS, new), _lines_with(keywords.OTHER_WORDS, new)
        has_loss = b"loss" in flat and _lines_with(_PROGRESS, b"\n".join(distinct), 1)
        progress = _last_progress_lines(flat, len(templates)) if has_loss else []
        if progress or len(self._seen) > _REMEMBERED_TEMPLATES:
            self._seen.clear()
        self._seen |= {template for template in severe | others if len(template) < 1000}
        if severe or others or progress:
            self._keep_around(chunk, templates, severe, others, progress)
        self._before = chunk[-8192:].splitlines()[-_LINES_BEFORE:]

    def _keep_around(
        self, chunk: bytes, templates: list[bytes], severe: set[bytes], others: set[bytes], progress: list[int]
    ) -> None:
        lines = [*self._before, *chunk.replace(b"\r", b"\n").split(b"\n")]
        indexes = range(len(self._before), len(lines))
        first_seen = dict(zip(reversed(templates), reversed(indexes), strict=True)) if severe or others else {}
        last_seen = dict(zip(templates, indexes, strict=True)) if progress and first_seen else first_seen

        def around(hits: set[bytes], after: int) -> set[int]:
            places = sorted({seen[template] for template in hits for seen in (first_seen, last_seen)})
            kept = places[: _HITS_PER_CHUNK // 2] + places[-_HITS_PER_CHUNK // 2 :]
            return set().union(*(range(max(0, at - _LINES_BEFORE), min(len(lines), at + after)) for at in kept))

        near_severe = around(severe, _LINES_AFTER_SEVERE)
        wanted = near_severe | around(others, _LINES_AFTER) | {indexes[index] for index in progress}
        runs = itertools.groupby(enumerate(sorted(wanted)), lambda pair: (pair[1] - pair[0], pair[1] in near_severe))
        for (_, is_severe), run in runs:
            block = b"\n".join(_shortened(lines[index]) for _, index in run)
            (self._severe if is_severe else self._others).keep(next(self._places), block)


def _lines_with(words: tuple[bytes, ...], joined: bytes, limit: int = 1000) -> set[bytes]:
    """Return the lines that contain one of the words, up to `limit` of them for each word."""
    found: set[bytes] = set()
    for word in words:
        end = 0
        for _ in range(limit):
            if (at := joined.find(word, end)) < 0:
                break
            end = joined.find(b"\n", at) % (len(joined) + 1)
            found.add(joined[joined.rfind(b"\n", 0, at) + 1 : end])
    return found


def _last_progress_lines(flat: bytes, line_count: int) -> list[int]:
    """Return the indexes of the last few lines that give a loss."""
    indexes: list[int] = []
    end = len(flat)
    words = [word for word in _PROGRESS if word in flat]
    while len(indexes) < _PROGRESS_LINES_PER_CHUNK and (at := max(flat.rfind(word, 0, end) for word in words)) >= 0:
        indexes.append(line_count - 1 - flat.count(b"\n", at))
        end = max(flat.rfind(b"\n", 0, at), 0)
    return indexes


def _shortened(line: bytes) -> bytes:
    """Cut a very long line down to the part around its first error word."""
    if len(line) <= 2000 or (len(line) <= _LONGEST_LINE and b"\x1e" in line):
        return line
    lower = line.lower()
    at = min((at for word in _SEVERE_WORDS + keywords.OTHER_WORDS if (at := lower.find(word)) >= 0), default=0)
    return line[max(0, at - 2000) : at + 2000] if at else line[:2000]
