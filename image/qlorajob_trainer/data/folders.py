"""Chooses which of a folder's files to train on, and names those that it leaves out."""

import fnmatch
import re

from qlorajob.api.locations import DataSource
from qlorajob_trainer.data import files, splits
from qlorajob_trainer.data.rows import CHOOSE_YOURSELF, invalid, listed

# What editors, Git, Spark and the datasets library leave beside the data, and the images that rows name.
# `cache-` files are the results of a `map`.
NOT_DATA = re.compile(
    r"(^|/)(\.|~\$|__MACOSX/)|(^|/)((dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow|_SUCCESS"
    r"|(readme|license)(\.(md|txt|rst))?)$|\.(jpe?g|png|webp|gif|bmp|tiff?|avif)$",
    re.IGNORECASE,
)
_SELDOM_DATA = re.compile(r"(^|/)_|(^|/)(dataset_infos?|dataset_dict|state|readme|license)\.\w+$", re.IGNORECASE)


def choose(names: list[str], dataset: DataSource, place: str, warnings: list[str]) -> list[str]:
    """Return the files to read, in an order that does not depend on the file system."""
    names = sorted(name for name in names if not NOT_DATA.search(name))
    chosen = _matching(names, dataset.files, place) if dataset.files else _of_split(names, dataset.split, place)
    if not dataset.files:
        _refuse_twins(chosen, place)
    tell_of_the_rest(names, chosen, dataset.split, [] if dataset.files else warnings)
    return chosen


def tell_of_the_rest(names: list[str], chosen: list[str], split: str | None, warnings: list[str]) -> None:
    """Log the files that are left out, and warn of any whose name leaves a doubt, in either direction."""
    names = [name for name in names if not NOT_DATA.search(name)]
    if left_out := set(names).difference(chosen):
        print(f"qlorajob: leaving out {listed(left_out)}")
    of_the_split = (name for name in left_out if not (split and files.kind_of(name)))
    if doubtful := [name for name in of_the_split if _leaves_a_doubt(name)]:
        counted = f"{len(doubtful):,} of the folder's {len(names):,} files are left out"
        warnings.append(f"{counted}: {listed(doubtful)}. If that is wrong, {CHOOSE_YOURSELF}.")
    if not split and (doubtful := [name for name in chosen if splits.may_be_held_out(files.stem(name))]):
        counted = f"{len(doubtful):,} of the files that are trained on have a word such as test or dev in their names"
        warnings.append(f"{counted}: {listed(doubtful)}. If they are held out, {CHOOSE_YOURSELF}.")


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
    chosen = _of_one_sharded_split(chosen, split or "train", place)
    if chosen or (candidates and not split):
        return chosen or candidates
    missing = f"no data file of the split {split or 'train'} (spec.dataset.split)"
    raise invalid(f"{place} has {missing}, only {listed(data or names) or 'notes'}; {CHOOSE_YOURSELF}")


def _of_one_sharded_split(chosen: list[str], split: str, place: str) -> list[str]:
    """Keep apart the shards of splits that share a word, such as train_sft and train_gen."""
    found = {each for each in map(splits.of_shard, chosen) if each and splits.mentions(each, split)}
    if len(found) < 2:
        return chosen
    if split not in found:
        advice = f"set spec.dataset.split to one, or else {CHOOSE_YOURSELF}"
        raise invalid(f"{place} has several splits that may be meant ({listed(found)}): {advice}")
    return [name for name in chosen if splits.of_shard(name) == split]


def _leaves_a_doubt(left_out: str) -> bool:
    is_data, stem = files.kind_of(left_out) not in (None, "text"), files.stem(left_out)
    return not splits.is_only_a_split(stem) or (is_data and not splits.is_held_out(stem))


def _is_held_out(stem: str) -> bool:
    """A file that is itself named for training is not held out, even if it is `eval-project/test-reports-train`."""
    return splits.is_held_out(stem) and not splits.mentions(stem.rpartition("/")[2], "train")


def _refuse_twins(chosen: list[str], place: str) -> None:
    stems: dict[str, str] = {}
    for name in chosen:
        if (twin := stems.setdefault(files.stem(name), name)) != name:
            raise invalid(f"{place} has both {twin} and {name}, which may be the same rows; {CHOOSE_YOURSELF}")
