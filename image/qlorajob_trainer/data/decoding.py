"""Turns a file's bytes into a stream of text."""

import io
import re
from collections import Counter
from typing import BinaryIO, TextIO

import chardet

from qlorajob.api.encoding import CANDIDATES
from qlorajob_trainer.data.rows import invalid

_SAMPLE_BYTES = 2**14  # chardet scores no more than this


def open_text(file: BinaryIO, name: str, encoding: str | None, warnings: list[str]) -> TextIO:
    """Decode the file, by chardet's encoding unless one is given. It is read through once, to fail early."""
    if encoding is None:
        sample = _sample(file)  # empty if all is ASCII, for which chardet answers UTF-8
        found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, prefer_superset=True, compat_names=False, **CANDIDATES)
        if not (encoding := found["encoding"]):
            raise invalid(f"{name} is binary ({found['mime_type']}): save it as JSON Lines, CSV, Parquet or .xlsx")
        # Only Unicode proves itself. A code page takes any bytes, even those of a damaged UTF-8 file.
        words = Counter(re.findall(r"\w{0,8}[^\x00-\x7f]\w{0,12}", sample.decode(encoding, "ignore"))).most_common(5)
        if words and not encoding.startswith("utf"):
            guess = f"{name} was guessed to be {encoding}, in which it reads {', '.join(repr(w) for w, _ in words)}."
            warnings.append(f"{guess} If that is garbled, set spec.dataset.encoding; utf-8 names any damaged line.")
    file.seek(0)
    text, line = io.TextIOWrapper(file, encoding), 1
    try:
        while piece := text.readline(2**16):
            line += piece.endswith("\n")
    except UnicodeError as error:
        unread = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line += unread.count(b"\n") or unread.count(b"\r")
        advice = "mend the file, or set spec.dataset.encoding to the encoding that it was saved in"
        raise invalid(f"{name} line {line} has bytes that are not {encoding}: {advice}") from None
    text.seek(0)
    return text


def _sample(file: BinaryIO) -> bytes:
    """Return the first lines that are not plain ASCII. Only they tell encodings apart, and they may come late."""
    sample = b""
    while len(sample) <= _SAMPLE_BYTES and (line := file.readline(_SAMPLE_BYTES // 4)):
        if not line.isascii() or b"\0" in line:
            sample += line
    return sample
