"""Turns the bytes of a manifest or a config into text."""

from typing import Any, NamedTuple

import chardet

# The encodings that chardet may choose from, for datasets too. The older ones include UTF-7 and HZ, for which plain
# ASCII can pass, and DOS and Mac code pages, which would win on short Windows-1252 files. Shift JIS 2004 reads a
# backslash as a yen sign, and cp932 does not.
CANDIDATES: dict[str, Any] = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "exclude_encodings": ["shift_jis_2004"]}


class DecodedText(NamedTuple):
    """A file's text, and the name of the encoding that it was read in."""

    text: str
    encoding: str


def decode(content: bytes) -> DecodedText:
    """Decode a whole file in the encoding that chardet detects. Raise ValueError if the file is not text."""
    encoding = chardet.detect(
        content,
        max_bytes=len(content) + 1,  # the only accented letter may be on the last line
        compat_names=False,
        no_match_encoding=None,
        **CANDIDATES,
    )["encoding"]
    if encoding is None:
        raise ValueError("is not a text file")
    try:
        return DecodedText(content.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"is damaged at byte {error.start}, which is not {encoding} text") from error
