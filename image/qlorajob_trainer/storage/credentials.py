"""Reads a place's own credentials, which the pod gets from Secrets under that place's prefix."""

import os

from qlorajob.api.locations import BUCKET_SECTIONS
from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import credentials_prefix
from qlorajob_supervisor.protocol.channel import Diagnosed


def token(place: Place) -> str | None:
    return variable(place, "TOKEN")


def variable(place: Place, name: str) -> str | None:
    """Read one of its variables, stripped, since a Secret made with `echo` ends in a newline."""
    return os.environ.get(credentials_prefix(place.field) + name, "").strip() or None


def has_secret(place: Place) -> bool:
    """Say whether a bucket's `credentialsSecret` has reached this process. Outside a cluster it does not."""
    prefix = credentials_prefix(place.field)
    others = tuple(prefix + name for name in ("TOKEN", "REVISION", "PUBLISH_", "MIX_", "EVAL_"))
    is_named = getattr(place, BUCKET_SECTIONS[place.scheme]).credentials_secret is not None
    return is_named and any(name.startswith(prefix) and not name.startswith(others) for name in os.environ)


def refusal(place: Place, problem: str) -> Diagnosed:
    """Return the error for a bucket's credentials that are missing, malformed or refused."""
    secret = f"spec.{place.field}.{BUCKET_SECTIONS[place.scheme]}.credentialsSecret"
    advice = f"check {secret} or the pod's identity, and the bucket's policy"
    return Diagnosed(Reason.PERMISSION_DENIED, f"{place}: {problem}; {advice}")
