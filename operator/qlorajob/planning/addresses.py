"""Compares the places that jobs read and write, however their URIs are spelled."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qlorajob.api import uri
from qlorajob.api.locations import BUCKET_SECTIONS

Folder = tuple[str, ...]
"""A scheme, then a claim, bucket or repository, then each name of a path."""

_DEFAULT_ENDPOINT = re.compile(
    r"https://(s3([.-][-\w.]+)?\.amazonaws\.com|storage\.googleapis\.com|(?P<account>\w+)\.blob\.core\.windows\.net)"
)


@dataclass(frozen=True)
class Address:
    """A folder, and the server that it is on."""

    folder: Folder
    endpoint: str | None = None
    """The bucket's server, unless it is the cloud's own."""
    account: str | None = None
    """Azure's storage account, if the spec names it."""

    def path_to(self, inner: "Address") -> tuple[str, ...] | None:
        """Return the names that lead from this folder down to `inner`, or None if it does not lie in this one."""
        # An account that is named only in a Secret may be any account.
        is_same_server = self.endpoint == inner.endpoint and len({self.account, inner.account} - {None}) < 2
        is_inside = is_same_server and inner.folder[: len(self.folder)] == self.folder
        return inner.folder[len(self.folder) :] if is_inside else None

    def enclosing(self) -> list[Folder]:
        """Return this folder and each that it lies in, from the innermost outwards."""
        return [self.folder[:length] for length in range(len(self.folder), 1, -1)]


def address_in(section: Any, field: str = "uri") -> Address | None:
    """Return the address in one field of a manifest's section, or None if it has none. The section may be invalid."""
    text = as_mapping(section).get(field)
    try:
        parsed = uri.parse(text if isinstance(text, str) else "")
    except ValueError:
        return None
    if parsed.scheme == "hf":  # the hub ignores the case of a repository's name
        return Address(("hf", f"{parsed.name.lower()}@{(parsed.revision or 'main').rstrip('/')}"))
    folder = (parsed.scheme, parsed.name, *filter(None, posixpath.normpath(f"/{parsed.path}").split("/")))
    settings = as_mapping(section.get(BUCKET_SECTIONS.get(parsed.scheme)))
    endpoint = str(settings.get("endpoint", "")).lower().rstrip("/")
    account = str(settings.get("account", ""))
    if default := _DEFAULT_ENDPOINT.fullmatch(endpoint):
        endpoint, account = "", default["account"] or account
    return Address(folder, endpoint or None, account or None)


def written_by(output: Any) -> list[Address]:
    """Return the addresses of a manifest's `output` section: its own, and those of its published copies."""
    copies = as_mapping(output).get("publish")
    found = map(address_in, [output, *(copies if isinstance(copies, list) else ())])
    return [address for address in found if address]


def as_mapping(value: Any) -> Mapping[str, Any]:
    """Return a part of an unvalidated manifest, or an empty one in place of anything that is not a mapping."""
    return value if isinstance(value, Mapping) else {}
