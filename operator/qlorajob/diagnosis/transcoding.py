"""Converts a log that someone has saved to UTF-8. PowerShell, for one, saves `kubectl logs > file` as UTF-16."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

import chardet

_SAMPLE_BYTES = 2048
# A pod writes UTF-8, and its log often has a broken byte or starts inside a character. chardet would take such a log
# for a legacy code page if it were allowed to, and that would garble the boxes around tracebacks.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


def to_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the log in UTF-8, a chunk at a time. The encoding is detected from the start of the first chunk."""
    remaining = iter(chunks)
    first = next(remaining, b"")
    found = chardet.detect(first, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    encoding = found["encoding"] or "utf-8"  # chardet calls text with many colour codes binary
    whole = itertools.chain([first], remaining)
    return whole if encoding == "utf-8" else (text.encode() for text in codecs.iterdecode(whole, encoding, "replace"))
