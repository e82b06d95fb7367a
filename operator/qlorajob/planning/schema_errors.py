"""Rewords pydantic's errors in the terms of a manifest."""

import difflib
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from qlorajob.api import crd
from qlorajob.api.spec import Spec
from qlorajob.planning.findings import Finding

_TYPE_NAMES = {
    "string_type": "text (put it in quotes)",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


def from_validation_error(error: ValidationError) -> Iterator[Finding]:
    """Yield a finding, with the field's path, for each of pydantic's errors."""
    for detail in error.errors():
        location, kind = detail["loc"], detail["type"]
        if kind == "extra_forbidden":
            message = _unknown_field(location)
        elif kind == "missing":
            message = "is required"
        elif kind in _TYPE_NAMES:
            message = f"must be {_TYPE_NAMES[kind]}{', not text' if isinstance(detail['input'], str) else ''}"
        else:
            message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
        yield Finding(f"spec{path}", message)


def _unknown_field(location: tuple[int | str, ...]) -> str:
    """Describe an unknown field, and suggest the nearest known one."""
    schema: dict[str, Any] = crd.schema_of(Spec)
    for part in location[:-1]:
        schema = schema["items"] if isinstance(part, int) else schema["properties"][part]
    known = list(schema["properties"])
    if nearest := difflib.get_close_matches(str(location[-1]), known, n=1):
        return f"is not a field; did you mean {nearest[0]}?"
    return f"is not a field; the fields here are {', '.join(known)}"
