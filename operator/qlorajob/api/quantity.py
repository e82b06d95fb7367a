"""Parses Kubernetes resource quantities, such as 500m and 16Gi."""

import re
from typing import Annotated, Any

import quantiphy
from pydantic import PlainValidator, WithJsonSchema

# quantiphy would also take units, spaces and prefixes that Kubernetes refuses.
_SPELLING = re.compile(r"(\d{1,18}(\.\d{0,9})?|\.\d{1,9})([eE]\d\d?|[mkMGT]|[KMGT]i)?", re.ASCII)


def amount(quantity: str) -> float:
    """Return the number that a quantity stands for, or raise ValueError if it is not one."""
    if not _SPELLING.fullmatch(quantity):
        raise ValueError("must be a quantity such as 2, 500m or 16Gi")
    # The Kubernetes client has a parser too, but importing it would load the whole client and its network code.
    return float(quantiphy.Quantity(quantity, binary=True))


def _as_text(value: Any) -> str:
    amount(str(value))
    return str(value)


# The CRD leaves it untyped, because int-or-string would refuse `cpu: 0.5`, which a pod accepts.
Quantity = Annotated[str, PlainValidator(_as_text), WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]
