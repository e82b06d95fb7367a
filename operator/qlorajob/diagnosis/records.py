"""Parses the supervisor's records strictly. One that is malformed, or of another version, is ignored."""

import dataclasses
import functools
import operator
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Discriminator, Tag, TypeAdapter, ValidationError

from qlorajob_supervisor.protocol import records, wire
from qlorajob_supervisor.protocol.records import Record

_COUNTS = range(2**31)  # what the status can store
_SIZES = range(2**50)


def parse(line: str) -> Record | None:
    """Return the record on a line of a log, as an instance of its kind's class, or None if it is not valid."""
    try:
        return _validator().validate_json(line.removeprefix(records.MARK))
    except (ValidationError, UnicodeError):
        return None


@functools.cache
def _validator() -> TypeAdapter[Record]:
    kinds: list[Any] = [Annotated[cls, Tag(cls.kind)] for cls in Record.__subclasses__()]
    any_record: Any = Annotated[functools.reduce(operator.or_, kinds), Discriminator(_kind), AfterValidator(_in_range)]
    return TypeAdapter(any_record, config=ConfigDict(alias_generator=wire.camel_case, allow_inf_nan=False))


def _kind(fields: Any) -> str | None:
    is_record = isinstance(fields, dict) and fields.get("qlorajob") == records.VERSION
    return str(fields.get("kind")) if is_record else None


def _in_range(value: Any, allowed: range = _COUNTS) -> Any:
    """Refuse a record with an integer, at any depth, that is negative or too large. Each is a count or a size."""
    if isinstance(value, int) and value not in allowed:
        raise ValueError(f"{value} is not a count")
    for part in vars(value).values() if dataclasses.is_dataclass(value) else value if isinstance(value, list) else ():
        _in_range(part, _SIZES if isinstance(value, records.DownloadRecord) else allowed)
    return value
