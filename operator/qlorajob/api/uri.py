"""Parses the URIs that say where models, data, scripts and results are."""

import re
from dataclasses import dataclass

from qlorajob.api.base import DNS_NAME

BUCKET_SCHEMES = ("s3", "gs", "az")

_HUB_PART = r"\w[\w.-]*"
_SHAPES = {
    "hf": (rf"(?P<name>{_HUB_PART}(/{_HUB_PART})?)(@(?P<revision>[\w./-]+))?/?", "hf://ORG/NAME[@REVISION]"),
    "pvc": (rf"(?P<name>{DNS_NAME})(/(?P<path>.*))?", "pvc://CLAIM/PATH"),
    "configmap": (rf"(?P<name>{DNS_NAME})/(?P<path>[\w.-]+)", "configmap://NAME/KEY"),
    "s3": (r"(?P<name>[a-z0-9][-a-z0-9.]+[a-z0-9])(/(?P<path>.*))?", "s3://BUCKET/PATH"),
    "gs": (r"(?P<name>[a-z0-9][-a-z0-9._]+[a-z0-9])(/(?P<path>.*))?", "gs://BUCKET/PATH"),
    "az": (r"(?P<name>[a-z0-9][-a-z0-9]+[a-z0-9])(/(?P<path>.*))?", "az://CONTAINER/PATH"),
    "https": (r"(?P<name>[\w.:\[\]-]+)(?P<path>/[!-~]+)", "https://HOST/PATH"),
    "file": (r"(?P<path>.+)", "file:///PATH"),
}
# This is the hub's own spelling of a dataset, which may name a file or a folder in it.
_HUB_DATASET = rf"datasets/(?P<name>{_HUB_PART}/{_HUB_PART})(@(?P<revision>[\w.%-]+))?(/(?P<path>.*))?"


@dataclass(frozen=True)
class Uri:
    """The parts of a URI."""

    scheme: str
    name: str = ""
    """The name of the repository, claim, ConfigMap, bucket or host."""
    path: str = ""
    revision: str | None = None

    @property
    def is_volume(self) -> bool:
        return self.scheme in ("pvc", "configmap")

    @property
    def is_bucket(self) -> bool:
        return self.scheme in BUCKET_SCHEMES


def parse(text: str, schemes: tuple[str, ...] = tuple(_SHAPES), *, is_dataset: bool = False) -> Uri:
    """Parse a URI of one of `schemes`, or raise ValueError with the spellings that are accepted."""
    scheme, separator, rest = text.partition("://")
    if not separator:
        scheme, rest = "hf", text
    match = re.fullmatch(_SHAPES[scheme][0], rest, re.ASCII) if scheme in schemes else None
    if scheme == "hf" and is_dataset:
        match = re.fullmatch(_HUB_DATASET, rest, re.ASCII) or match
    if match is None or not text.isprintable():
        raise ValueError(f"must be {describe(schemes)}")
    parts = match.groupdict()
    uri = Uri(scheme, parts.get("name", ""), parts.get("path") or "", parts.get("revision"))
    if uri.is_volume and ".." in uri.path.split("/"):
        raise ValueError("must not leave its volume with '..'")
    return uri


def describe(schemes: tuple[str, ...]) -> str:
    """List the spellings of these schemes, for a message."""
    *others, last = (_SHAPES[scheme][1] for scheme in schemes)
    return f"{', '.join(others)} or {last}" if others else last
