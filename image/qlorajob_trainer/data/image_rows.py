"""Finds a row's images, and their places in its messages."""

import contextlib
import json
from typing import Any

from qlorajob_trainer.data import metadata
from qlorajob_trainer.data.rows import Row

MARK = "\ufdd1\ufdef"
"""It stands for an image in a message's text. Unicode keeps these noncharacters for a program's internal use."""
PART_TYPES = ("image", "image_url", "input_image")
_PLACEHOLDER = "<image>"
_WITHIN_AN_OBJECT = ("bytes", "image", "image_url", "url", "path")

Reference = str | bytes
"""An image's path, its data URI or its file's content."""


def reference(row: Row, value: Any) -> Reference | None:
    """Return what a cell or a message's part says of its image. A bare part stands for the column's next one."""
    if isinstance(value, dict):
        if isinstance(value.get("base64"), str):
            return f"data:;base64,{value['base64']}"
        return next(filter(None, (reference(row, value.get(key)) for key in _WITHIN_AN_OBJECT)), None)
    if value is not None and not isinstance(value, str | bytes):
        raise row.error("an image must be a path, a data URI or the bytes of a file")
    return (value.strip() if isinstance(value, str) else value) or None


def take(row: Row, values: dict[str, Any], column: str | None = None) -> list[Reference]:
    """Remove the column or the key that holds images, and return them."""
    names = [metadata.folded(column)] if column else [name for name in values if metadata.is_images(name)]
    cell: Any = next((values.pop(name) for name in names if name in values), [])
    if isinstance(cell, str) and cell.lstrip().startswith("["):  # a table holds a list as JSON
        with contextlib.suppress(ValueError):
            cell = json.loads(cell)
    found = [reference(row, each) for each in (cell if isinstance(cell, list) else [cell])]
    if None in found:
        raise row.error("one of its images has neither a path nor bytes")
    return list(filter(None, found))


def place(row: Row, turns: list[dict[str, Any]], of_the_row: list[Reference]) -> list[Reference]:
    """Mark the place of each of a row's images in its messages, and return all images in that order.

    They go where a message has a bare image part or `<image>`, and otherwise before the user's first words.
    """
    own = [turn.pop("images", []) for turn in turns]
    if of_the_row and not any(None in each for each in own):
        if any(own):
            raise row.error("it has images both in its messages and in a column of their own")
        asking = [turn for turn in turns if turn["role"] != "assistant"]
        if not any(_PLACEHOLDER in turn["content"] for turn in asking):
            for turn in [turn for turn in asking if turn["role"] == "user"][:1]:
                turn["content"] = _PLACEHOLDER * len(of_the_row) + turn["content"]
        for turn in asking:
            turn["content"] = turn["content"].replace(_PLACEHOLDER, MARK)
        own = [[None] * turn["content"].count(MARK) for turn in turns]
    if any(images and turn["role"] == "assistant" for turn, images in zip(turns, own, strict=True)):
        raise row.error("an answer has an image, and the model can write only text")
    slots, rest = [image for each in own for image in each], iter(of_the_row)
    if slots.count(None) != len(of_the_row):
        raise row.error(f"its messages have places for {slots.count(None)} images, and it has {len(of_the_row)}")
    if not slots and any(turn["content"].lstrip().startswith(_PLACEHOLDER) for turn in turns):
        row.warn(f"a message begins with {_PLACEHOLDER}, but the row has no image, so that is learnt as text.")
    return [image or next(rest) for image in slots]


def as_parts(content: str) -> list[dict[str, str]]:
    """Spell a message's text and images as chat templates expect them."""
    parts = [part for text in content.split(MARK) for part in ({"type": "image"}, {"type": "text", "text": text})]
    return [part for part in parts[1:] if part.get("text") != ""]
