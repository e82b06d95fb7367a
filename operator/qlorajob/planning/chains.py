"""Finds which jobs start from what other jobs write.

It reads manifests without validating them. That is cheap, and an invalid job has an output that others wait for too.
"""

import graphlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from qlorajob.api.status import Phase
from qlorajob.planning.addresses import Address, Folder, address_in, as_mapping, written_by
from qlorajob.planning.findings import Finding

ADAPTER, MODEL = "model.adapter", "model.uri"
_MERGED = "merged"
_Shelves = dict[tuple[str, Folder], set[str]]


@dataclass(frozen=True)
class Link:
    """A job as other jobs see it. It leaves out the progress, so it changes only a few times in a job's life."""

    key: str
    name: str
    namespace: str
    reads: Mapping[str, Address]
    """What it starts from, by field path. It is empty once the job has begun or finished."""
    writes: Sequence[Address]
    is_suspended: bool = False
    outcome: str | None = None
    """Its phase, once that is final."""
    finished_at: str = ""
    """The time of that, as the status spells it."""
    failure: tuple[str, str] | None = None
    """The reason and the message of its failure."""


@dataclass(frozen=True)
class Need:
    """Something that a job starts from, and the other jobs that write it."""

    field: str
    writers: Sequence[Link] = ()
    cycle: Sequence[str] = ()
    """The names on the way from this job back to itself, if the writers wait for it in turn."""

    def finding(self) -> Finding:
        """Describe the cycle."""
        first, *others = self.cycle
        circle = f"{first} waits for {', which waits for '.join(others)}"
        return Finding(f"spec.{self.field}", f"makes a cycle, so none of its jobs can start: {circle}")


@dataclass
class Chains:
    """An index of jobs by the folders that they read and write. No question to it visits an unrelated job."""

    _links: dict[str, Link] = field(default_factory=dict)
    _writers: _Shelves = field(default_factory=dict)
    _readers: _Shelves = field(default_factory=dict)

    def keep(self, key: str, manifest: Mapping[str, Any]) -> set[str]:
        """Add or replace a job, and return the keys of the jobs that this change concerns."""
        link = _link(key, manifest)
        if self._links.get(key) == link:
            return set()
        concerned = self.forget(key)
        self._links[key] = link
        for shelves, folder in self._places(link):
            shelves.setdefault((link.namespace, folder), set()).add(key)
        return concerned | self._readers_of(link)

    def forget(self, key: str) -> set[str]:
        """Remove a job if it is there, and return the keys of the jobs that this concerns."""
        if (link := self._links.pop(key, None)) is None:
            return set()
        for shelves, folder in self._places(link):
            shelves[link.namespace, folder].discard(key)
            if not shelves[link.namespace, folder]:
                del shelves[link.namespace, folder]
        return self._readers_of(link)

    def needs(self, key: str) -> list[Need]:
        """Return what a job starts from, unless it has begun."""
        link = self._links[key]
        found = {path: self._writers_for(link, path) for path in link.reads}
        return [Need(path, writers, self._cycle(link, writers)) for path, writers in found.items()]

    def in_order(self) -> list[str]:
        """Return the keys, each after those of the jobs that it starts from. There must be no cycle."""
        sorter = graphlib.TopologicalSorter[str](dict.fromkeys(self._links, ()))
        for key, link in self._links.items():
            sorter.add(key, *(writer.key for path in link.reads for writer in self._writers_for(link, path)))
        return list(sorter.static_order())

    def _places(self, link: Link) -> Iterator[tuple[_Shelves, Folder]]:
        for folder in {address.folder for address in link.writes}:
            yield self._writers, folder
        for folder in {folder for address in link.reads.values() for folder in address.enclosing()}:
            yield self._readers, folder

    def _readers_of(self, link: Link) -> set[str]:
        shelves = (self._readers.get((link.namespace, address.folder), ()) for address in link.writes)
        return {key for shelf in shelves for key in shelf} - {link.key}

    def _writers_for(self, reader: Link, path: str) -> list[Link]:
        """Return the other jobs that write one of a job's fields. Of nested outputs, only the innermost counts."""
        wanted = reader.reads[path]
        for folder in wanted.enclosing() if path == ADAPTER else [wanted.folder[:-1]]:
            others = (
                self._links[key] for key in self._writers.get((reader.namespace, folder), ()) if key != reader.key
            )
            below = wanted.folder[len(folder) :]
            if found := [other for other in others if any(each.path_to(wanted) == below for each in other.writes)]:
                return sorted(found, key=lambda link: (link.name, link.key))
        return []

    def _cycle(self, start: Link, writers: Sequence[Link]) -> list[str]:
        """Return the names on the shortest way from `start` through one of `writers` back to it, if there is one."""
        reached_from, queue = {writer.key: start for writer in writers}, deque(writers)
        while queue and start.key not in reached_from:
            link = queue.popleft()
            for writer in (writer for path in link.reads for writer in self._writers_for(link, path)):
                if writer.key not in reached_from:
                    reached_from[writer.key] = link
                    queue.append(writer)
        if start.key not in reached_from:
            return []
        way = [start, reached_from[start.key]]
        while way[-1] is not start:
            way.append(reached_from[way[-1].key])
        return [link.name for link in reversed(way)]


def _link(key: str, manifest: Mapping[str, Any]) -> Link:
    metadata, spec, status = (as_mapping(manifest.get(part)) for part in ("metadata", "spec", "status"))
    outcome = status["phase"] if status.get("phase") in (Phase.SUCCEEDED, Phase.FAILED) else None
    times = (each["lastTransitionTime"] for each in status.get("conditions", ()) if each["type"] == "Finished")
    failure = status.get("failure")
    is_abandoned = metadata.get("deletionTimestamp") and not outcome
    return Link(
        key=key,
        name=str(metadata.get("name")),
        namespace=str(metadata.get("namespace")),
        reads={} if outcome or status.get("attempts") else _read_by(spec.get("model")),
        writes=[] if is_abandoned else written_by(spec.get("output")),
        is_suspended=spec.get("suspend") is True,
        outcome=outcome,
        finished_at=next(times, "") if outcome else "",
        failure=(failure["reason"], failure["message"]) if failure else None,
    )


def _read_by(model: Any) -> dict[str, Address]:
    base, adapter = address_in(model), address_in(model, "adapter")
    found = {MODEL: base} if base and base.folder[2:][-1:] == (_MERGED,) else {}
    return found | ({ADAPTER: adapter} if adapter else {})
