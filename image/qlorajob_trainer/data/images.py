"""Checks a dataset's images, and keeps each where any rank can read it when a pass needs it."""

import base64
import binascii
import hashlib
import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from qlorajob_trainer.data.image_rows import Reference
from qlorajob_trainer.data.rows import invalid

MAX_BYTES, MAX_PIXELS = 2**26, 2**26
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF's orientations that swap width and height

Finder = Callable[[str], Path | bytes]
"""Takes a path from a row. It returns a file that every pod can read, or else that file's content."""


@dataclass(frozen=True)
class StoredImage:
    path: str
    """The image's own file on a volume, or the file into which the preparation has copied it."""
    offset: int
    length: int
    digest: str
    size: tuple[int, int]
    """The width and the height that the model's processor gets."""

    def read(self) -> Image.Image:
        with Path(self.path).open("rb") as file:
            file.seek(self.offset)
            content = file.read(self.length)
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise invalid(f"{self.path} has changed since the training began")
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content), formats=FORMATS)).convert("RGB")
        return image if image.size == self.size else image.resize(self.size, Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class FoundImage:
    content: bytes
    path: Path | None
    size: tuple[int, int]


def find(finder: Finder, most_pixels: int | None, reference: Reference, location: str) -> FoundImage:
    """Read an image and decode it, so that a damaged one fails the job now and not in the middle of its training."""
    is_path = isinstance(reference, str) and not reference.startswith("data:")
    name = f"the image {reference[:200]!r}" if is_path else "an image"
    try:
        found = _located(reference, finder)
        if (found.stat().st_size if isinstance(found, Path) else len(found)) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
        content = found.read_bytes() if isinstance(found, Path) else found
        width, height = _size_of(content)
    except UnidentifiedImageError:
        raise invalid(f"{location}: {name} is none of {', '.join(FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, binascii.Error, Image.DecompressionBombError) as error:
        raise invalid(f"{location}: {name} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    scale = min(1.0, math.sqrt((most_pixels or math.inf) / (width * height)))
    size = max(1, int(width * scale)), max(1, int(height * scale))
    return FoundImage(content, found if isinstance(found, Path) else None, size)


def _located(reference: Reference, finder: Finder) -> Path | bytes:
    if isinstance(reference, bytes):
        return reference
    if reference.startswith("data:"):
        return base64.b64decode(reference.partition("base64,")[2])
    if reference.startswith(("http://", "https://", "s3://", "gs://", "hf://")):
        raise ValueError("images are not downloaded from URLs: put them beside the data, and name their paths")
    return finder(reference.removeprefix("file://"))


def _size_of(content: bytes) -> tuple[int, int]:
    image = Image.open(io.BytesIO(content), formats=FORMATS)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"it has {width} by {height} pixels, and the limit is {MAX_PIXELS:,}")
    if image.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits for a pixel, and RGB would turn most of it white: convert it first")
    image.draft("RGB", (1, 1))  # a JPEG is then decoded at an eighth of its size
    image.load()
    return (height, width) if image.getexif().get(ExifTags.Base.Orientation) in _ON_ITS_SIDE else (width, height)
