"""Chooses which of a folder's files to train on, and names those that it leaves out."""

import fnmatch
import re

from qlorajob.api.locations import Dataset
from qlorajob_trainer.data import files, splits
from qlorajob_trainer.data.rows import invalid, listed

MAX_FILES = 10_000
CHOOSE_YOURSELF = "spec.dataset.files chooses the files to read"
# What editors, Git, Spark and the datasets library leave beside the data, and the images that rows name.
# `cache-` files are the results of a `map`.
_NOT_DATA = re.compile(
    r"(^|/)(\.|~\$|__MACOSX/)|(^|/)((dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow|_SUCCESS"
    r"|(readme|license)(\.(md|txt|rst))?)$|\.(jpe?g|png|webp|gif|bmp|tiff?|avif)$",
    re.IGNORECASE,
)
_SELDOM_DATA = re.compile(r"(^|/)_|(^|/)(dataset_infos?|dataset_dict|state|readme|license)\.\w+$", re.IGNORECASE)


def choose(names: list[str], dataset: Dataset, place: str, warnings: list[str]) -> list[str]:
    """Return the files to read, in an order that does not depend on the file system."""
    names = sorted(name for name in names if not _NOT_DATA.search(name))
    chosen = _matching(names, dataset.files, place) if dataset.files else _of_split(names, dataset.split, place)
    if len(chosen) > MAX_FILES:
        raise invalid(f"{place} has {len(chosen):,} data files, and the limit is {MAX_FILES:,}")
    if left_out := set(names).difference(chosen):
        print(f"qlorajob: leaving out {listed(left_out)}")
    if dataset.files:
        return chosen
    _refuse_twins(chosen, place)
    of_the_split = (name for name in left_out if not (dataset.split and files.kind_of(name)))
    if doubtful := [name for name in of_the_split if not splits.is_only_a_split(files.stem(name))]:
        counted = f"{len(doubtful):,} of the folder's {len(names):,} files are left out"
        warnings.append(f"{counted}: {listed(doubtful)}. If that is wrong, {CHOOSE_YOURSELF}.")
    if not dataset.split and (doubtful := [name for name in chosen if splits.may_be_held_out(files.stem(name))]):
        counted = f"{len(doubtful):,} of the files that are trained on have a word such as test or dev in their names"
        warnings.append(f"{counted}: {listed(doubtful)}. If they are held out, {CHOOSE_YOURSELF}.")
    return chosen


def _matching(names: list[str], patterns: list[str], place: str) -> list[str]:
    found = {each: [name for name in names if name == each or fnmatch.fnmatchcase(name, each)] for each in patterns}
    if unmatched := [pattern for pattern, matches in found.items() if not matches]:
        raise invalid(f"{place} has no file like {unmatched[0]} (spec.dataset.files), only {listed(names)}")
    return sorted({name for matches in found.values() for name in matches})


def _of_split(names: list[str], split: str | None, place: str) -> list[str]:
    data = [name for name in names if files.kind_of(name) and not _SELDOM_DATA.search(name)]
    data = [name for name in data if files.kind_of(name) != "text"] or data  # beside other data, text is notes
    candidates = data if split else [name for name in data if not _is_held_out(files.stem(name))]
    chosen = [name for name in candidates if splits.mentions(name, split or "train")]
    if len(subsets := {name.partition("/")[0] for name in chosen if "/" in name}) > 1:
        raise invalid(f"{place} has several subsets ({listed(subsets)}): add one to spec.dataset.uri")
    if chosen or (candidates and not split):
        return chosen or candidates
    missing = f"no data file of the split {split or 'train'} (spec.dataset.split)"
    raise invalid(f"{place} has {missing}, only {listed(data or names) or 'notes'}; {CHOOSE_YOURSELF}")


def _is_held_out(stem: str) -> bool:
    """A file that is itself named for training is not held out, even if it is `eval-project/test-reports-train`."""
    return splits.is_held_out(stem) and not splits.mentions(stem.rpartition("/")[2], "train")


def _refuse_twins(chosen: list[str], place: str) -> None:
    stems: dict[str, str] = {}
    for name in chosen:
        if (twin := stems.setdefault(files.stem(name), name)) != name:
            raise invalid(f"{place} has both {twin} and {name}, which may be the same rows; {CHOOSE_YOURSELF}")
