"""Carries where Axolotl's datasets are, and which of their parts are read."""

import posixpath
import re

from qlorajob.importing import places, sources
from qlorajob.importing.axolotl import row_types
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section
from qlorajob.importing.sources import Source

_SPLIT_KEYS = ("split", "train_on_split")
_PLACE = ("path", "name", *_SPLIT_KEYS, "data_files", "revision")
_FILE_TYPES = ("json", "csv", "parquet", "arrow", "text")
_SPLIT = re.compile(r"\s*(\w+)\s*(\[.*\])?\s*")


def carry(config: Section, draft: Draft) -> None:
    trained = []
    for entry in config.children("datasets", "datasets."):
        rows = row_types.rows(entry, draft)
        if draft.overrides.dataset:
            entry.leave(*_PLACE, why=sources.OVERRULED)
            trained.append(rows)
        else:
            trained += [place | rows for place in _places(entry, draft, "train")]
    if not config.is_on("pretraining_dataset"):
        sources.carry(config, "datasets", trained, draft)
    held_out = []
    for entry in config.children("test_datasets", "datasets."):
        rows = row_types.rows(entry, draft)
        held_out += [place | rows for place in _places(entry, draft, "test")]
        if held_out and held_out[-1] in trained and "[" in str(entry.values.get("split")):
            # Without their slices, the held-out rows would be the ones that are trained on.
            config.changes("test_datasets", "It is a slice of the training split, so 5% of that is held out instead.")
            config.leave("val_set_size", why="test_datasets overrules it.")
            draft.set("dataset", evalFraction=sources.USUAL_FRACTION)
            return
    sources.carry_held_out(config, draft, "test_datasets", held_out, "val_set_size")


def _places(entry: Section, draft: Draft, default_split: str) -> list[Source]:
    """Return a source for each split or local file that the entry names."""
    path, files = (entry.text("path") or "").strip(), entry.texts("data_files")
    splits = _splits(entry)
    if not path:
        entry.refuse("path", "The dataset has no path.")
        return []
    if path not in _FILE_TYPES and places.is_on_hub(path, draft):
        place: Source = {"uri": places.of_hub_dataset(path, entry.text("revision"))}
        place |= {"config": name} if (name := entry.text("name")) else {}
        if files:
            entry.leave(*_SPLIT_KEYS, why="data_files names the files.")
            return [place | {"files": files}]
    else:
        entry.leave("revision", why="Only a dataset on the hub has a revision.")
        if places.is_data_file(path.partition("?")[0]):
            entry.leave("data_files", "name", *_SPLIT_KEYS, why="path names the file.")
            return [{"uri": places.of_path(entry, "path", path, draft)}]
        if files:
            entry.leave("path", "name", *_SPLIT_KEYS, why="data_files names the files.")
            return [_local_files(entry, pattern, draft) for pattern in files]
        place = {"uri": places.of_path(entry, "path", path, draft)}
        place |= {"config": name} if (name := entry.text("name")) else {}
    return [place | ({} if split == "train" else {"split": split}) for split in splits or [default_split]]


def _splits(entry: Section) -> list[str]:
    key, text = entry.spelling(*_SPLIT_KEYS), entry.text(*_SPLIT_KEYS)
    parts = [_SPLIT.fullmatch(part) for part in text.split("+")] if text else []
    if not all(parts):
        entry.refuse(key, "The value must name a split, such as train.")
    if any(part and part[2] for part in parts):
        entry.changes(key, "The whole split is read. To use a part, save it as a file of its own.")
    return list(dict.fromkeys(part[1] for part in parts if part))


def _local_files(entry: Section, pattern: str, draft: Draft) -> Source:
    """Return the source for a path, or for a pattern below its last folder that has no wildcard."""
    fixed = re.split(r"[*\[]", pattern)[0]
    if fixed == pattern:
        return {"uri": places.of_path(entry, "data_files", pattern, draft)}
    folder = posixpath.dirname(fixed)
    return {"uri": places.of_path(entry, "data_files", folder, draft), "files": [pattern[len(folder) :].lstrip("/")]}
