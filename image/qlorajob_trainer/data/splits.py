"""Tells from a file's or a sheet's name whether it belongs to a split, or only has such a word in its topic."""

import re

_HELD_OUT = {"test", "tests", "testing", "validation", "eval", "evals", "evaluation", "holdout", "heldout"}
# These also begin the names of topics, such as dev-tools and valid-addresses.
_HELD_OUT_AT_THE_END = _HELD_OUT | {"dev", "val", "valid"}
_FILLERS = {"data", "dataset", "set", "split", "part", "shard", "of", "v", "sft", "gen", "final"}


def mentions(name: str, word: str) -> bool:
    return re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", name, re.IGNORECASE) is not None


def of_shard(path: str) -> str | None:
    """Return the split of a file that is named as `push_to_hub` names them, such as `train-00000-of-00002.parquet`."""
    shard = re.match(r"(.+?)-\d{5}-of-\d{5}", path.rpartition("/")[2])
    return shard[1] if shard else None


def is_held_out(path: str) -> bool:
    """Say whether a part of the path begins or ends with the name of a split that is not for training."""
    return any(words[0] in _HELD_OUT or words[-1] in _HELD_OUT_AT_THE_END for words in _words_by_part(path))


def is_only_a_split(path: str) -> bool:
    """Say whether a part of the path is nothing but a split's name, as in `test-00001-of-00002.parquet`."""
    return any(len(words) == 1 and words[0] in {"train", *_HELD_OUT_AT_THE_END} for words in _words_by_part(path))


def may_be_held_out(path: str) -> bool:
    return any(_HELD_OUT_AT_THE_END.intersection(words) for words in _words_by_part(path))


def _words_by_part(path: str) -> list[list[str]]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower()
    spaced = re.sub(r"(hold|held)[-_ ]out", r"\1out", re.sub(r"(?<=[a-z]{3})(set|data)(?![a-z])", r" \1", spaced))
    parts = ([word for word in re.findall(r"[^\W\d_]+", part) if word not in _FILLERS] for part in spaced.split("/"))
    return list(filter(None, parts))
