"""Reads what a row or a message says about itself: that it must not be learnt, or that it needs a picture."""

import re
from typing import Any

from qlorajob_trainer.data.rows import Row

_SWITCHES = ("weight", "loss_weight", "loss", "train", "training", "train_on_turn", "trainable")
LABELS = ("label", "kto_tag")
_SPELLED = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MEDIA = re.compile(r"(image|img|video|audio)s?(_(url|path|file|bytes)s?)?")
# These describe a row, and nobody expects a model to see them.
_BOOKKEEPING = re.compile(
    r"(.*[_ ])?(id|idx|uid|uuid|index|hash|source|src|url|date|time|timestamp|lang|language|category|count|length)s?"
    r"|_.*|unnamed: 0|created(_at)?|updated(_at)?|dataset|domain|topic|tags?|type|license|model(_name)?|meta(data)?"
)


def folded(name: str) -> str:
    return name.strip().lower()


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "[]", "{}")
    return value is None or value != value or (isinstance(value, list | dict) and not value)


def take_switches(row: Row, values: dict[str, Any]) -> str | None:
    """Remove the keys that switch learning on or off, and return the name of one that says off."""
    numbers = {name: as_number(values[name]) for name in _SWITCHES if name in values}
    for name, number in numbers.items():
        if number is not None:
            del values[name]
        if number not in (None, 0, 1):
            row.warn(f"{name!r} is neither 0 nor 1, and counts as 1. Add it to spec.dataset.ignore if that is right.")
    return next((name for name, number in numbers.items() if number == 0), None)


def take_bad_label(values: dict[str, Any]) -> str | None:
    """Remove KTO's label, and return its name if it is false. A number is left, since 0 may name a class."""
    for name in LABELS:
        if (label := folded(str(values.get(name)))) in ("true", "false"):
            del values[name]
            if label == "false":
                return name
    return None


def is_images(name: str) -> bool:
    return bool(_MEDIA.fullmatch(name)) and name.startswith("im")


def refuse_media(row: Row, values: dict[str, Any]) -> None:
    if name := next((name for name in values if _MEDIA.fullmatch(name)), None):
        problem = f"it has {name!r}, and a model that does not get them would learn to make such things up"
        raise row.error(f"{problem}; to train without them, add {name} to spec.dataset.ignore")


def note_unused(row: Row, values: dict[str, Any]) -> None:
    """Remember the columns or keys that are left over, unless they only keep the books."""
    row.remarks.unused.update(
        name
        for name, value in values.items()
        if not _BOOKKEEPING.fullmatch(name) and (name, value) != ("split", "train")
    )


def as_number(value: Any) -> float | None:
    try:
        return _SPELLED[word] if (word := folded(str(value))) in _SPELLED else float(word)
    except ValueError:
        return None
