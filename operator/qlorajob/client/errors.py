"""The errors that the SDK raises, beside `InvalidJob`."""

from qlorajob.api.status import Failure, Status


class ClientError(Exception):
    """A call cannot be carried out. The message is one line that names the cause."""


class ClusterUnreachable(ClientError):
    """The API server has not answered, or is overloaded. The same call may succeed later."""


class JobNotFound(ClientError):
    """There is no job of that name, or the job has been deleted."""


class NoReport(ClientError):
    """A job's or an output's `report.json` cannot be had."""


class JobFailed(Exception):
    """A job has ended in the phase Failed."""

    def __init__(self, name: str, status: Status) -> None:
        super().__init__(name, status)  # so that it can be pickled, as pipelines do with errors
        assert status.failure
        self.name, self.status = name, status
        self.failure: Failure = status.failure
        """The root cause, with its pod, its rank, its evidence and its fix."""
        self.reason: str = status.failure.reason
        """The root cause in one word, from the list in docs/causes.md."""

    def __str__(self) -> str:
        return f"{self.name} failed with {self.reason}: {self.failure.message} Fix: {self.failure.fix}"
