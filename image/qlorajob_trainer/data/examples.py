"""Stores a tokenised dataset on disk, maps it from there, and splits it into training and held-out examples."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qlorajob.api.base import Model
from qlorajob_trainer.data import order
from qlorajob_trainer.data.images import FoundImage, StoredImage
from qlorajob_trainer.data.masks import Example

_TOKENS_FILE, _SUPERVISED_FILE, _ENDS_FILE, _ROWS_FILE = "tokens", "supervised", "ends", "rows"
_LOCATIONS_FILE, _LOCATION_ENDS_FILE = "locations", "location-ends"
_SUMMARY_FILE, _IMAGES_FILE, _IMAGE_INDEX_FILE = "summary.json", "images", "images.jsonl"


class Summary(Model):
    rows_read: int
    rows_truncated: int
    rows_skipped: int
    highest_token: int
    added_tokens: list[int]
    """The tokenizer's added tokens, such as the marks of a turn, that the examples have."""
    supervised_added_tokens: list[int]
    stop_tokens: list[int]
    """The tokens that answers are taught to end with."""
    warnings: list[str]
    digest: str
    """This hashes the tokens, not the files, so the same rows saved in another way are still the same data."""


class ExampleWriter(contextlib.ExitStack):
    """Writes the files that `load` reads."""

    def __init__(self, folder: Path, added_tokens: Iterable[int]) -> None:
        super().__init__()
        folder.mkdir(parents=True)
        names = (_TOKENS_FILE, _SUPERVISED_FILE, _ENDS_FILE, _ROWS_FILE, _LOCATIONS_FILE, _LOCATION_ENDS_FILE)
        self._folder, self._files = folder, [self.enter_context((folder / name).open("wb")) for name in names]
        self._added_tokens, self._digest = set(added_tokens), hashlib.sha256()
        self._seen, self._supervised = set[int](), set[int]()
        self._rows = self._length = self._locations_length = 0
        self._images, self._index = (
            self.enter_context((folder / name).open("wb")) for name in (_IMAGES_FILE, _IMAGE_INDEX_FILE)
        )

    def add_row(self, examples: Sequence[Example], location: str, images: Sequence[FoundImage] = ()) -> None:
        place = np.frombuffer(location.encode(errors="replace"), np.uint8)
        stored = [self._store(each) for each in images[: max((each.image_count for each in examples), default=0)]]
        for example in examples:
            if own := stored[: example.image_count]:
                self._index.write(json.dumps([self._length, *map(dataclasses.astuple, own)]).encode() + b"\n")
                self._digest.update(json.dumps([(each.digest, each.size) for each in own]).encode())
            self._length += len(example.tokens)
            self._locations_length += len(place)
            parts = (
                *(example.tokens, example.supervised, np.int64(self._length), np.int64(self._rows)),
                *(place, np.int64(self._locations_length)),
            )
            for file, part in zip(self._files, parts, strict=True):
                file.write(part.tobytes())
            self._digest.update(example.tokens.tobytes() + example.supervised.tobytes())
            self._seen.update(example.tokens.tolist())
            self._supervised.update(example.tokens[example.supervised].tolist())
        self._rows += bool(examples)

    def _store(self, image: FoundImage) -> StoredImage:
        """Note where an image lies on its volume. One that lies on none is copied, as all pods get this folder."""
        path, offset = (str(image.path), 0) if image.path else (_IMAGES_FILE, self._images.tell())
        self._images.write(b"" if image.path else image.content)
        return StoredImage(path, offset, len(image.content), hashlib.sha256(image.content).hexdigest(), image.size)

    def finish(self, rows_read: int, rows_truncated: int, stop_tokens: list[int], warnings: list[str]) -> None:
        summary = Summary(
            rows_read=rows_read,
            rows_truncated=rows_truncated,
            rows_skipped=rows_read - self._rows,
            highest_token=max(self._seen),
            added_tokens=sorted(self._seen & self._added_tokens),
            supervised_added_tokens=sorted(self._supervised & self._added_tokens),
            stop_tokens=stop_tokens,
            warnings=warnings,
            digest=self._digest.hexdigest(),
        )
        (self._folder / _SUMMARY_FILE).write_text(summary.model_dump_json(), "utf-8")


@dataclass(frozen=True)
class Examples:
    """A sequence of examples, each a slice of two memory-mapped arrays."""

    tokens: NDArray[np.int32]
    supervised: NDArray[np.bool_]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    images: Mapping[int, tuple[StoredImage, ...]]
    """The images of each example that has some, by the example's start."""
    locations: NDArray[np.uint8]
    location_bounds: NDArray[np.int64]
    """Where each example's file and line begin and end in `locations`."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Example:
        part = slice(self.starts[index], self.ends[index])
        location = self.locations[slice(*self.location_bounds[index])].tobytes().decode()
        tokens, supervised = np.array(self.tokens[part]), np.array(self.supervised[part])
        return Example(tokens, supervised, images=self.images.get(part.start, ()), location=location)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.ends - self.starts


@dataclass(frozen=True)
class Data:
    train: Examples
    held_out: Examples
    rows_held_out: int
    summary: Summary

    @property
    def has_images(self) -> bool:
        return bool(self.train.images)


def load(folder: Path, eval_fraction: float, seed: int) -> Data:
    """Map the examples. Whole rows are held out, so no part of a held-out conversation is trained on."""
    tokens = np.memmap(folder / _TOKENS_FILE, np.int32, "r")
    supervised = np.memmap(folder / _SUPERVISED_FILE, np.bool_, "r")
    locations = np.memmap(folder / _LOCATIONS_FILE, np.uint8, "r")
    ends, rows, location_ends = (
        np.fromfile(folder / name, np.int64) for name in (_ENDS_FILE, _ROWS_FILE, _LOCATION_ENDS_FILE)
    )
    starts = np.concatenate([[0], ends[:-1]])
    location_bounds = np.stack([np.concatenate([[0], location_ends[:-1]]), location_ends], 1)
    held_out_rows = order.held_out(int(rows[-1]) + 1, eval_fraction, seed)
    is_held_out = np.isin(rows, held_out_rows)
    images = {
        start: tuple(
            StoredImage(str(folder / path), offset, length, digest, (*size,))
            for path, offset, length, digest, size in own
        )
        for start, *own in map(json.loads, (folder / _IMAGE_INDEX_FILE).read_bytes().splitlines())
    }
    train, held_out = (
        Examples(tokens, supervised, starts[part], ends[part], images, locations, location_bounds[part])
        for part in (~is_held_out, is_held_out)
    )
    return Data(train, held_out, len(held_out_rows), Summary.model_validate_json((folder / _SUMMARY_FILE).read_bytes()))
