"""Lists the installed packages and their unmet requirements, so that a verdict can name versions."""

from __future__ import annotations

import contextlib
import re
import threading
from importlib import metadata
from typing import Iterable, Iterator

from qlorajob_supervisor.protocol.records import LibrariesRecord, UnmetRequirement

# A record must fit on a line of the log that the operator keeps whole.
_MOST_PACKAGES, _MOST_UNMET = 600, 40


class Inventory(threading.Thread):
    """Takes the list in the background at the first sign of trouble, so that no report waits for it."""

    def __init__(self) -> None:
        super().__init__(name="qlorajob-inventory", daemon=True)
        self.record: LibrariesRecord | None = None

    def start_once(self) -> None:
        if self.ident is None:
            self.start()

    def run(self) -> None:
        self.record = take(metadata.distributions())


def take(distributions: Iterable[metadata.Distribution]) -> LibrariesRecord:
    """Return the record for the distributions. Of two with one name, the first is the one that Python imports."""
    versions: dict[str, str] = {}
    requirements: dict[str, list[str]] = {}
    aliases: dict[str, str] = {}
    for distribution in distributions:
        with contextlib.suppress(Exception):  # one package's broken metadata must not hide the others
            fields = distribution.metadata
            if (name := _normalised(fields["Name"])) not in versions:
                versions[name], requirements[name] = str(fields["Version"]), fields.get_all("Requires-Dist") or []
                modules = (distribution.read_text("top_level.txt") or "").split()
                aliases.update({modules[0]: versions[name]} if len(modules) == 1 else {})
    unmet = list(_unmet(versions, requirements))[:_MOST_UNMET]
    return LibrariesRecord(versions=dict(list({**aliases, **versions}.items())[:_MOST_PACKAGES]), unmet=unmet)


def _unmet(versions: dict[str, str], requirements: dict[str, list[str]]) -> Iterator[UnmetRequirement]:
    try:
        from packaging.requirements import Requirement  # transformers depends on it, so nearly every image has it
    except ImportError:
        return
    for package, lines in requirements.items():
        for line in (line for line in lines if "extra" not in line.partition(";")[2]):
            with contextlib.suppress(ValueError):
                wanted = Requirement(line)
                needed, applies = _normalised(wanted.name), not wanted.marker or wanted.marker.evaluate()
                if applies and not (needed in versions and wanted.specifier.contains(versions[needed], True)):
                    yield UnmetRequirement(package, needed, str(wanted.specifier))


def _normalised(name: str) -> str:
    """Spell a package's name as its module is usually spelt."""
    return re.sub(r"[-_.]+", "_", name).lower()
