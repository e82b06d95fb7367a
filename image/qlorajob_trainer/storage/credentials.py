"""Reads a place's own credentials, which the pod gets from Secrets under that place's prefix."""

import os

from qlorajob.api.plan import Place
from qlorajob.api.spec import credentials_prefix


def token(place: Place) -> str | None:
    return variable(place, "TOKEN")


def variable(place: Place, name: str) -> str | None:
    """Read one of its variables, stripped, since a Secret made with `echo` ends in a newline."""
    return os.environ.get(credentials_prefix(place.field) + name, "").strip() or None
