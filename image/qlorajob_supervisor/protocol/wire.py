"""Converts the protocol's dataclasses to and from JSON objects, whose keys are in camel case."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, ClassVar, TypeVar

_M = TypeVar("_M", bound="Message")


@dataclasses.dataclass(frozen=True)
class Message:
    """The base of everything that a rank sends to its supervisor, or that the supervisor writes to the log."""

    kind: ClassVar[str]
    """The name by which a reader finds the class."""

    def to_wire(self) -> dict[str, Any]:
        """Return the JSON object for this message, without the fields that are None."""
        return {"kind": self.kind, **_plain(self)}

    @classmethod
    def from_wire(cls: type[_M], fields: dict[str, Any]) -> _M:
        """Build a message from a JSON object. Unknown keys are ignored, since the sender may be a newer release."""
        return cls(**arguments_for(cls, fields))


def arguments_for(cls: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for a dataclass from a JSON object, without the keys that it does not know."""
    names = {camel_case(field.name): field.name for field in dataclasses.fields(cls)}
    return {names[key]: value for key, value in fields.items() if key in names}


def camel_case(name: str) -> str:
    """Return the JSON key for a field's name."""
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {camel_case(name): _plain(item) for name, item in vars(value).items() if item is not None}
    return [_plain(item) for item in value] if isinstance(value, list) else value
