"""Tells whether a folder's files are whole: by their checksums or, in an output that has none, by their structure."""

import json
import zlib
from pathlib import Path

from safetensors import SafetensorError, safe_open

INDEX_FILE = "model.safetensors.index.json"


def of(folder: Path) -> dict[str, int]:
    return {path.name: _checksum(path) for path in sorted(folder.iterdir())}


def differing(folder: Path, expected: dict[str, int]) -> list[str]:
    """Return the files that are missing or changed."""
    return [name for name, crc in expected.items() if not (folder / name).is_file() or _checksum(folder / name) != crc]


def malformed(folder: Path, needed: list[str]) -> list[str]:
    """Return the files that are missing, or that their own format shows to be cut short."""
    names = {*needed, *(path.name for path in folder.glob("*.json"))}
    if INDEX_FILE in names and _opens(folder / INDEX_FILE):
        names.update(json.loads((folder / INDEX_FILE).read_bytes())["weight_map"].values())
    return [name for name in sorted(names) if not _opens(folder / name)]


def _opens(path: Path) -> bool:
    try:
        return (json.loads(path.read_bytes()) if path.suffix == ".json" else safe_open(path, "numpy")) is not None
    except (FileNotFoundError, SafetensorError, ValueError):
        return False


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum
