"""Identifies a model in a folder, so that a training never resumes on another. On the hub, the commit does that."""

import hashlib
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

# A model of up to this size is read whole. Of a larger one, this much is read, spread over all its tensors.
BUDGET_BYTES = 2**29
_SAMPLES_IN_A_TENSOR = 16
_FILE_SAMPLE_BYTES = 2**20

Region = tuple[int, int]


def of_files(folder: Path) -> str:
    """Hash the config and four samples of each file. Released fingerprints hold this, so it must never change."""
    digest = hashlib.sha256((folder / "config.json").read_bytes())
    for path in _weight_files(folder):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(size // 4, _FILE_SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_FILE_SAMPLE_BYTES))
    return digest.hexdigest()


def of_tensors(folder: Path, budget: int = BUDGET_BYTES, names: Sequence[str] = ()) -> str:
    """Hash every tensor: a small one whole, and a large one in evenly spaced samples. Outputs store this too.

    `names` are the files to read, in place of all the weights in the folder.
    """
    regions = {path: _tensors_in(path) for path in sorted(folder / name for name in names) or _weight_files(folder)}
    sizes = [end - start for each in regions.values() for start, end in each]
    share = budget if sum(sizes) <= budget else max(budget // len(sizes), _SAMPLES_IN_A_TENSOR)
    digest = hashlib.sha256()
    for path, tensors in regions.items():
        with path.open("rb") as file:
            for start, end in tensors:
                digest.update(_sampled(file, start, end, share))
    return digest.hexdigest()


def _sampled(file: BinaryIO, start: int, end: int, share: int) -> bytes:
    length = -(-min(end - start, share) // _SAMPLES_IN_A_TENSOR)
    digest = hashlib.sha256()
    for number in range(_SAMPLES_IN_A_TENSOR):
        file.seek(start + (end - start - length) * number // (_SAMPLES_IN_A_TENSOR - 1))
        digest.update(file.read(length))
    return digest.digest()


def _tensors_in(path: Path) -> list[Region]:
    """Find where each tensor lies. A file that does not say counts as one, and loading it will name any damage."""
    size = path.stat().st_size
    try:
        if path.suffix != ".safetensors":
            with zipfile.ZipFile(path) as archive:  # torch stores each tensor as a member, uncompressed
                starts = sorted(member.header_offset for member in archive.infolist())
            return list(zip(starts, [*starts[1:], size], strict=True))
        with path.open("rb") as file:
            data = 8 + min(int.from_bytes(file.read(8), "little"), 2**27)
            header = json.loads(file.read(data - 8))
        offsets = (entry["data_offsets"] for name, entry in header.items() if name != "__metadata__")
        return [(0, data), *sorted((data + start, data + end) for start, end in offsets)]
    except (ValueError, zipfile.BadZipFile):
        return [(0, size)]


def _weight_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
