"""Parses the URIs that say where models, data, scripts and results are."""

import re
from dataclasses import dataclass

from qlorajob.api.base import DNS_NAME

BUCKET_SCHEMES = ("s3", "gs", "az")

_HUB_PART = r"\w[\w.-]*"
# A container runtime takes a first part without a dot or a port for an organisation on its default registry.
_REGISTRY = r"(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|\[[0-9a-fA-F:]+\]|[a-zA-Z0-9-]+(?=:))(:\d{1,5})?"
_IMAGE_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_IMAGE, _TAG = rf"(?P<name>{_REGISTRY})/(?P<path>{_IMAGE_PART}(/{_IMAGE_PART})*)", r"\w[\w.-]{0,127}"
_SHAPES = {
    "hf": (rf"(?P<name>{_HUB_PART}(/{_HUB_PART})?)(@(?P<revision>[\w./-]+))?/?", "hf://ORG/NAME[@REVISION]"),
    "pvc": (rf"(?P<name>{DNS_NAME})(/(?P<path>.*))?", "pvc://CLAIM/PATH"),
    "configmap": (rf"(?P<name>{DNS_NAME})/(?P<path>[\w.-]+)", "configmap://NAME/KEY"),
    "s3": (r"(?P<name>[a-z0-9][-a-z0-9.]+[a-z0-9])(/(?P<path>.*))?", "s3://BUCKET/PATH"),
    "gs": (r"(?P<name>[a-z0-9][-a-z0-9._]+[a-z0-9])(/(?P<path>.*))?", "gs://BUCKET/PATH"),
    "az": (r"(?P<name>[a-z0-9][-a-z0-9]+[a-z0-9])(/(?P<path>.*))?", "az://CONTAINER/PATH"),
    "oci": (rf"{_IMAGE}:(?P<revision>{_TAG})", "oci://REGISTRY/NAME:TAG"),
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
    """A revision on the hub, or an image's tag or digest."""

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


def parse_image(text: str) -> Uri:
    """Parse the full name of an image to pull, which may have a digest, or raise ValueError."""
    match = re.fullmatch(rf"(oci://)?{_IMAGE}(:(?P<tag>{_TAG}))?(@(?P<digest>sha256:[0-9a-f]{{64}}))?", text, re.ASCII)
    if not (match and (revision := match["digest"] or match["tag"])):
        raise ValueError("must be REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST, with the registry's host")
    return Uri("oci", match["name"], match["path"], revision)


def describe(schemes: tuple[str, ...]) -> str:
    """List the spellings of these schemes, for a message."""
    *others, last = (_SHAPES[scheme][1] for scheme in schemes)
    return f"{', '.join(others)} or {last}" if others else last
