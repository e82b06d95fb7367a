"""Packs files into an image's layers. A layer is made as it is read, so it takes no room in memory or on the disk."""

import functools
import hashlib
import itertools
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

# Registries limit a layer's size, often to 10 GB, and runtimes the number of layers, which is 125 in Docker.
LAYER_BYTES, MOST_WEIGHT_LAYERS = 2**31, 96
_BLOCK_BYTES = 2**20

Members = dict[str, Path | None]
"""Files by their paths in the image. None stands for an empty file."""


@dataclass(frozen=True)
class Blob:
    """Content that a registry stores under its digest."""

    digest: str
    size: int
    blocks: Callable[[], Iterator[bytes]]
    """Each call yields the content from its start."""

    def __iter__(self) -> Iterator[bytes]:
        return self.blocks()

    @classmethod
    def of(cls, blocks: Callable[[], Iterator[bytes]]) -> "Blob":
        digest, size = hashlib.sha256(), 0
        for block in blocks():
            digest.update(block)
            size += len(block)
        return cls(f"sha256:{digest.hexdigest()}", size, blocks)

    @classmethod
    def holding(cls, content: bytes) -> "Blob":
        return cls.of(lambda: iter([content]))


def split(files: dict[str, Path]) -> list[Members]:
    """Divide files among layers, each whole. The weights lie apart, so that an edited card does not send them again."""
    weights = {name: files[name].stat().st_size for name in sorted(files) if name.endswith(".safetensors")}
    span = max(LAYER_BYTES, sum(weights.values()) // MOST_WEIGHT_LAYERS + 1)
    layers: dict[int, Members] = {}
    for name, start in zip(weights, itertools.accumulate(weights.values(), initial=0), strict=False):
        layers.setdefault(start // span, {})[name] = files[name]
    return [*layers.values(), {name: path for name, path in files.items() if name not in weights}]


def packed(members: Members) -> Blob:
    """Return a tar archive that depends on the names and the contents alone, and whose files any user may read.

    It is not compressed: weights hardly shrink, and the digest would depend on the version of zlib.
    """
    return Blob.of(functools.partial(_archive, members))


def _archive(members: Members) -> Iterator[bytes]:
    for folder in sorted({str(parent) for name in members for parent in PurePosixPath(name).parents[:-1]}):
        yield _header(folder, tarfile.DIRTYPE, 0o755)
    for name, path in sorted(members.items()):
        size = path.stat().st_size if path else 0
        yield _header(name, tarfile.REGTYPE, 0o644, size)
        if path:
            with path.open("rb") as file:
                yield from iter(functools.partial(file.read, _BLOCK_BYTES), b"")
        yield bytes(-size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, kind: bytes, mode: int, size: int = 0) -> bytes:
    entry = tarfile.TarInfo(name)  # its owner is root, and its time is 0
    entry.type, entry.mode, entry.size = kind, mode, size
    return entry.tobuf(tarfile.PAX_FORMAT)
