"""The interface of a place where jobs run."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from qlorajob.api.report import Report
from qlorajob.client.log_lines import RankLine

Object = dict[str, Any]


class Backend(Protocol):
    """A cluster or this machine. A job is passed and returned as its object, with its uid and its status."""

    poll_seconds: float
    """How long to wait between two looks at a job."""

    @property
    def namespace(self) -> str:
        """The namespace of an object that names none."""

    def check(self, objects: Sequence[Object]) -> None:
        """Raise an error if it is certain that one of these cannot be applied or run."""

    def apply(self, item: Object) -> Object:
        """Create or update a job or a ConfigMap, and return it."""

    def get(self, namespace: str, name: str) -> Object:
        """Return a job, or raise JobNotFound."""

    def labelled(self, namespace: str, selector: str) -> Sequence[Object]:
        """Return the jobs that match a label selector. An empty `namespace` means all namespaces."""

    def set_suspend(self, job: Object, suspend: bool) -> None: ...

    def delete(self, job: Object) -> None:
        """Delete a job, and do nothing if it is gone."""

    def log(self, job: Object, attempt: int, tail: int | None, follow: bool) -> Iterator[RankLine]:
        """Yield an attempt's lines, merged by time. With `follow`, go on until its pods have ended."""

    def report(self, job: Object) -> Report:
        """Read the report in a job's output."""

    def close(self) -> None: ...
