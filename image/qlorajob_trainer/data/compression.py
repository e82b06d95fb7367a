"""Opens a file that may be compressed, as a stream that can be read more than once."""

import bz2
import contextlib
import gzip
import lzma
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qlorajob_trainer.data.rows import MAX_BYTES, invalid

EXTENSIONS = (".gz", ".bz2", ".xz", ".zst", ".zstd")


@contextlib.contextmanager
def opened(path: Path, name: str) -> Iterator[Any]:
    """Open a file by its first bytes. One that is compressed is read through once, to fail early."""
    with path.open("rb") as raw:
        if not (codec := _codec(raw.peek(10))):
            yield raw
            return
        kind, module, damage = codec
        with module.open(raw) as file:
            try:
                if file.seek(MAX_BYTES + 1) > MAX_BYTES:
                    raise invalid(f"{name} unzips to more than the limit of {MAX_BYTES // 2**30} GiB")
            except (EOFError, gzip.BadGzipFile, damage) as error:
                raise invalid(f"{name} is a damaged {kind} file ({error})") from None
            file.seek(0)
            yield file


def _codec(start: bytes) -> tuple[str, Any, type[Exception]] | None:
    """Return the format's name, its module and the error that it raises."""
    if start.startswith(b"\x1f\x8b"):
        return "gzip", gzip, zlib.error
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return "bzip2", bz2, OSError
    if start.startswith(b"\xfd7zXZ\0"):
        return "xz", lzma, lzma.LZMAError
    if start.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):  # pzstd begins with a frame that is skipped
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return "Zstandard", zstd, zstd.ZstdError
    return None
