"""Finds a split's files as the datasets library's `load_dataset` does: by a config's patterns, or by their names."""

import collections
import glob
import posixpath
import re

from fsspec.utils import glob_translate

from qlorajob.api.locations import DataSource
from qlorajob_trainer.data import files, folders, splits
from qlorajob_trainer.data.cards import CardConfig
from qlorajob_trainer.data.rows import CHOOSE_YOURSELF, invalid, listed

Patterns = dict[str, list[str]]

_SHARDS = f"data/{{}}-{'[0-9]' * 5}-of-{'[0-9]' * 5}*.*"
_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_GAP = "[-._ 0-9]"
_IN_A_FOLDERS_NAME = ("**/{}/**", f"**/{{}}{_GAP}*/**", f"**/*{_GAP}{{}}/**", f"**/*{_GAP}{{}}{_GAP}*/**")
_IN_A_FILES_NAME = (f"**/{{}}{_GAP}*", f"**/*{_GAP}{{}}{_GAP}*")
_ONLY_BY_NAME = {"README.md", "config.json", "dummy_data.zip"} | {
    f"dataset_{x}.json" for x in ("info", "infos", "dict")
}
# Of formats that are equally common in a split, the first is read.
_FORMATS = {"parquet": "parquet", "arrow": "arrow", "jsonl": "json", "json": "json", "csv": "csv"}
_FORMATS |= {"txt": "text", "tsv": "csv", "ndjson": "json"}
# The library finds rows in these too, so they must not be passed over.
_UNREADABLE = {"zip", "tar", "xml", "h5", "hdf5", "lance", "vortex", "conll", "conllu", "gpq", "geoparquet"}


def of_config(names: list[str], config: CardConfig, split: str | None, place: str, warnings: list[str]) -> list[str]:
    """Return the files of a config's split, in the library's order."""
    where = f"the config {config.name} of {place}"
    patterns = config.patterns or _by_names(names, config.folder, where)
    if (split := split or _default_split(patterns)) not in patterns:
        raise _no_such_split(where, split, patterns)
    matched: list[str] = []
    for pattern in patterns[split]:
        found = _matching(names, config.folder, pattern, where)
        if config.patterns and not found:
            missing = f"{where} names {posixpath.join(config.folder, pattern)}, and there is no such file"
            if not glob.has_magic(pattern):
                raise invalid(missing)
            warnings.append(f"{missing[0].upper()}{missing[1:]}.")
        matched += found
    chosen = _readable(matched, f"the split {split} of {where}", warnings)
    if len(by_kind := {files.kind_of(name): name for name in chosen if files.kind_of(name)}) > 1:
        mixed = f"has files in several formats, such as {listed(by_kind.values())}"
        raise invalid(f"the split {split} of {where} {mixed}; {CHOOSE_YOURSELF}")
    print(f"qlorajob: the split {split} of the config {config.name} has {len(set(chosen)):,} of the files")
    if left_out := {name for name in set(matched).difference(chosen) if files.kind_of(name)}:
        warnings.append(f"load_dataset knows no such extension, so these files are left out: {listed(left_out)}.")
    return chosen


def of_repository(names: list[str], dataset: DataSource, place: str, warnings: list[str]) -> list[str]:
    """Return the files of a split of a dataset on the hub whose card has no configs."""
    # The library would take images or a licence for the dataset, if they outnumbered the files of rows.
    names = [name for name in names if not folders.NOT_DATA.search(name)]
    patterns = _by_names(names, "", place)
    if (split := dataset.split or _default_split(patterns)) not in patterns:
        if split == "train" or _sharded_splits(names, "", place):
            raise _no_such_split(place, split, patterns)
        return folders.choose(names, dataset, place, warnings)  # to the library, this word is not a split
    matched = [name for pattern in patterns[split] for name in _matching(names, "", pattern, place)]
    counts = collections.Counter(extension for name in matched for extension in _extensions(name))
    commonest = max([*_FORMATS, *sorted(_UNREADABLE)], key=counts.__getitem__)
    if counts[commonest]:
        alike = {each for each, kind in _FORMATS.items() if kind == _FORMATS.get(commonest)} | {commonest, "zip"}
        matched = [name for name in matched if alike & _extensions(name)]
    chosen = _readable(matched, f"the split {split} of {place}", warnings)
    folders.tell_of_the_rest(names, chosen, dataset.split, warnings)
    return chosen


def _default_split(patterns: Patterns) -> str:
    """Return `train`, unless the dataset has just one split that is not held out, under another name."""
    others = [split for split in patterns if not splits.may_be_held_out(split)]
    return others[0] if len(others) == 1 else "train"


def _by_names(names: list[str], folder: str, where: str) -> Patterns:
    """Return the library's default patterns for those splits that have files."""
    if sharded := _sharded_splits(names, folder, where):
        return {split: [_SHARDS.format(split)] for split in sharded}
    for shapes in (_IN_A_FOLDERS_NAME, _IN_A_FILES_NAME):
        patterns = {split: [shape.format(w) for w in words for shape in shapes] for split, words in _WORDS.items()}
        if found := {
            split: each
            for split, each in patterns.items()
            if any(_matching(names, folder, pattern, where) for pattern in each)
        }:
            return found
    return {"train": ["**"]}


def _sharded_splits(names: list[str], folder: str, where: str) -> set[str]:
    return set(filter(None, map(splits.of_shard, _matching(names, folder, _SHARDS.format("*"), where))))


def _matching(names: list[str], folder: str, pattern: str, where: str) -> list[str]:
    """Return a pattern's files. A hidden file, or one in a folder such as __pycache__, must be asked for as such."""
    path = posixpath.normpath(posixpath.join(folder, pattern))
    if "://" in pattern or "::" in pattern or path.startswith(("/", "../")):
        raise invalid(f"{where} names {pattern}, which is not among the dataset's own files; {CHOOSE_YOURSELF}")
    try:
        matches = re.compile(glob_translate(path)).match
    except ValueError as error:
        raise invalid(f"{where} names {pattern}, which is not a pattern ({error})") from None
    ignored, secrecy = _ONLY_BY_NAME - {posixpath.basename(path)}, _secrecy(path)
    found = (name for name in names if matches(name) and posixpath.basename(name) not in ignored)
    return sorted(name for name in found if _secrecy(name) == secrecy)


def _secrecy(path: str) -> tuple[int, int]:
    """Count a path's hidden parts, and its special folders."""
    parts = path.split("/")
    return sum(part.startswith(".") for part in parts), sum(part.startswith("__") for part in parts[:-1])


def _readable(matched: list[str], what: str, warnings: list[str]) -> list[str]:
    """Keep the files of rows. As in the library, one that several patterns match is there several times."""
    if unreadable := {name for name in matched if _UNREADABLE & _extensions(name)}:
        raise invalid(f"{what} has files in a format that cannot be read: {listed(unreadable)}; {CHOOSE_YOURSELF}")
    chosen = [name for name in matched if _FORMATS.keys() & _extensions(name)]
    if not (chosen := chosen or [name for name in matched if files.kind_of(name)]):
        raise invalid(f"{what} has no data file{f', only {listed(matched)}' if matched else ''}; {CHOOSE_YOURSELF}")
    if repeated := [name for name, count in collections.Counter(chosen).items() if count > 1]:
        told = f"Several of the split's patterns match {listed(repeated)}, whose rows are repeated as in load_dataset."
        warnings.append(f"{told} If that is wrong, {CHOOSE_YOURSELF}.")
    return chosen


def _extensions(name: str) -> set[str]:
    return set(posixpath.basename(name).split(".")[1:])


def _no_such_split(where: str, split: str, patterns: Patterns) -> Exception:
    advice = f"set spec.dataset.split to one of {listed(patterns, 40)}, or else {CHOOSE_YOURSELF}"
    return invalid(f"{where} has no split {split}: {advice}")
