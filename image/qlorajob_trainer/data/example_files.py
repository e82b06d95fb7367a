"""Stores a tokenised dataset on disk, and maps its sequences from there."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qlorajob.api.base import Model
from qlorajob.api.spec import ObjectiveType
from qlorajob_trainer.data.images import FoundImage, StoredImage
from qlorajob_trainer.data.masks import Example

_TOKENS_FILE, _SUPERVISED_FILE, _LOCATIONS_FILE, _INDEX_FILE = "tokens", "supervised", "locations", "index"
_SUMMARY_FILE, _IMAGES_FILE, _IMAGE_INDEX_FILE = "summary.json", "images", "images.jsonl"
# One entry for each sequence. Rows are numbered over all sources, without those that are skipped.
_ENTRY = np.dtype([*((name, np.int64) for name in ("start", "end", "row", "place", "place_end")), ("label", np.bool_)])


class SourceSummary(Model):
    field: str
    uri: str
    weight: float | None
    is_held_out: bool
    rows_read: int
    rows_truncated: int
    rows_kept: int


class Summary(Model):
    objective: ObjectiveType
    max_length: int | None
    """The most tokens in a sequence, unless an encoder and a decoder each have that limit."""
    sources: list[SourceSummary]
    highest_token: int
    added_tokens: list[int]
    """The tokenizer's added tokens, such as the marks of a turn, that the examples have."""
    supervised_added_tokens: list[int]
    stop_tokens: list[int]
    """The tokens that answers are taught to end with."""
    warnings: list[str]
    digest: str
    """This hashes the tokens, not the files, so the same rows saved in another way are still the same data."""

    @property
    def rows_read(self) -> int:
        return sum(source.rows_read for source in self.sources)

    @property
    def rows_truncated(self) -> int:
        return sum(source.rows_truncated for source in self.sources)

    @property
    def rows_skipped(self) -> int:
        return sum(source.rows_read - source.rows_kept for source in self.sources)


class ExampleWriter(contextlib.ExitStack):
    """Writes the files that `StoredSequences` reads."""

    def __init__(self, folder: Path, added_tokens: Iterable[int]) -> None:
        super().__init__()
        folder.mkdir(parents=True)
        names = (_TOKENS_FILE, _SUPERVISED_FILE, _LOCATIONS_FILE, _INDEX_FILE)
        self._folder, self._files = folder, [self.enter_context((folder / name).open("wb")) for name in names]
        self._added_tokens, self._digest = set(added_tokens), hashlib.sha256()
        self._seen, self._supervised = set[int](), set[int]()
        self.rows = self._length = self._locations_length = 0
        self._images, self._image_index = (
            self.enter_context((folder / name).open("wb")) for name in (_IMAGES_FILE, _IMAGE_INDEX_FILE)
        )

    def add_row(self, examples: Sequence[Example], location: str, images: Sequence[FoundImage] = ()) -> None:
        place = np.frombuffer(location.encode(errors="replace"), np.uint8)
        sequences = [sequence for example in examples for sequence in example.sequences]
        stored = [self._store(each) for each in images[: max((each.image_count for each in sequences), default=0)]]
        for sequence in sequences:
            if own := stored[: sequence.image_count]:
                self._image_index.write(json.dumps([self._length, *map(dataclasses.astuple, own)]).encode() + b"\n")
                self._digest.update(json.dumps([(each.digest, each.size) for each in own]).encode())
            start, place_start = self._length, self._locations_length
            self._length += len(sequence.tokens)
            self._locations_length += len(place)
            entry = (start, self._length, self.rows, place_start, self._locations_length, sequence.is_desirable)
            record = np.array(entry, _ENTRY)
            parts: list[NDArray[np.generic]] = [sequence.tokens, sequence.supervised, place, record]
            for file, part in zip(self._files, parts, strict=True):
                file.write(part.tobytes())
            label = b"" if sequence.is_desirable else b"undesirable"
            self._digest.update(sequence.tokens.tobytes() + sequence.supervised.tobytes() + label)
            self._seen.update(sequence.tokens.tolist())
            self._supervised.update(sequence.tokens[sequence.supervised].tolist())
        self.rows += bool(examples)

    def _store(self, image: FoundImage) -> StoredImage:
        """Note where an image lies on its volume. One that lies on none is copied, as all pods get this folder."""
        path, offset = (str(image.path), 0) if image.path else (_IMAGES_FILE, self._images.tell())
        self._images.write(b"" if image.path else image.content)
        return StoredImage(path, offset, len(image.content), hashlib.sha256(image.content).hexdigest(), image.size)

    def finish(
        self,
        objective: ObjectiveType,
        max_length: int | None,
        sources: list[SourceSummary],
        stop_tokens: list[int],
        warnings: list[str],
    ) -> None:
        summary = Summary(
            objective=objective,
            max_length=max_length,
            sources=sources,
            highest_token=max(self._seen),
            added_tokens=sorted(self._seen & self._added_tokens),
            supervised_added_tokens=sorted(self._supervised & self._added_tokens),
            stop_tokens=stop_tokens,
            warnings=warnings,
            digest=self._digest.hexdigest(),
        )
        (self._folder / _SUMMARY_FILE).write_text(summary.model_dump_json(), "utf-8")


class StoredSequences:
    """The sequences in a folder, each a slice of memory-mapped arrays."""

    def __init__(self, folder: Path) -> None:
        self.summary = Summary.model_validate_json((folder / _SUMMARY_FILE).read_bytes())
        self.tokens = np.memmap(folder / _TOKENS_FILE, np.int32, "r")
        self._supervised = np.memmap(folder / _SUPERVISED_FILE, np.bool_, "r")
        self._locations = np.memmap(folder / _LOCATIONS_FILE, np.uint8, "r")
        self.index = np.fromfile(folder / _INDEX_FILE, _ENTRY)
        self.images = {
            start: tuple(
                StoredImage(str(folder / path), offset, length, digest, (*size,))
                for path, offset, length, digest, size in own
            )
            for start, *own in map(json.loads, (folder / _IMAGE_INDEX_FILE).read_bytes().splitlines())
        }
        """The images of each sequence that has some, by the sequence's start."""

    @functools.cached_property
    def token_sums(self) -> NDArray[np.int32]:
        """Each sequence's sum. It may overflow, since a wider type would copy all tokens."""
        return np.asarray(np.add.reduceat(self.tokens, self.index["start"], dtype=np.int32))

    def __getitem__(self, number: int) -> Example:
        start, end, _, place, place_end, label = self.index[number].item()
        return Example(
            np.array(self.tokens[start:end]),
            np.array(self._supervised[start:end]),
            images=self.images.get(start, ()),
            location=self._locations[place:place_end].tobytes().decode(),
            is_desirable=label,
        )
