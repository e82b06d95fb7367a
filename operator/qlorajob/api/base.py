"""Defines the base classes and the types that the API's models share."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

DNS_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"

ObjectName = Annotated[str, Field(max_length=253, pattern=f"^{DNS_NAME}$")]
Name = Annotated[str, Field(min_length=1, max_length=256)]
ShortText = Annotated[str, Field(max_length=256)]


@dataclass(frozen=True)
class Rule:
    """A CEL rule for the API server. `planning` repeats each check for manifests that never reach an API server."""

    expression: str
    field: str
    message: str


class Model(BaseModel):
    """A model whose fields are snake case in Python and camel case in JSON.

    It ignores unknown fields, because a newer release may add some.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    def to_wire(self) -> dict[str, Any]:
        """Return the model as JSON data, without the fields that are None."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def to_short_wire(self) -> dict[str, Any]:
        """Return the model as JSON data, without the fields that have their default."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Input(Model):
    """A model that users write. Like the API server, it refuses unknown fields and converts no types."""

    model_config = ConfigDict(extra="forbid", strict=True)
