"""The inputs and the results of `decide`."""

from dataclasses import dataclass, field
from datetime import timedelta

from qlorajob.api.status import Status
from qlorajob.diagnosis.kubelet import Note
from qlorajob.diagnosis.pods import Pod
from qlorajob.planning.chains import Need

POLL = timedelta(seconds=3)


@dataclass(frozen=True)
class Gang:
    """The state of an attempt's Indexed Job, whose pods start and stop together."""

    failed_indexes: frozenset[int] = frozenset()
    completed_indexes: frozenset[int] = frozenset()
    may_create_pods: bool = False
    in_queue: bool = False
    """Whether Kueue manages the Job."""
    suspended: bool = False
    size: int | None = None
    managed_by: str | None = None
    """The controller that runs the Job, if it is not this cluster's own."""


@dataclass(frozen=True)
class Observed:
    """What can be seen of the current attempt right now."""

    gang: Gang | None = None
    pods: list[Pod] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    """The warning events about pods that have not started, or the API server's refusal to create the Job."""
    kept_attempts: list[int] = field(default_factory=list)
    """The numbers of the attempts whose Jobs still exist."""
    placeholders: list[Pod] | None = None
    """The pods that hold room for the job to grow into, or None if their Job does not exist."""
    needs: list[Need] = field(default_factory=list)
    """What the job starts from that another job may write. It is empty once the job has begun."""


@dataclass(frozen=True)
class StartAttempt:
    """Create the attempt's objects."""

    attempt: int


@dataclass(frozen=True)
class HoldRoom:
    """Create the Job of this many placeholders."""

    pods: int


@dataclass(frozen=True)
class ReleaseRoom:
    """Delete the Job of the placeholders."""


@dataclass(frozen=True)
class AbortPod:
    """Tell the pod's supervisor to stop at once. The pod and its log are kept."""

    pod: Pod


@dataclass(frozen=True)
class ExpirePod:
    """Have the kubelet stop a pod that ignores an abort, or that sidecars keep running. It and its log are kept."""

    pod: Pod


@dataclass(frozen=True)
class StopPod:
    """Send the pod SIGTERM and give it its grace period to save a checkpoint. The pod and its log are kept."""

    pod: Pod


@dataclass(frozen=True)
class DeletePod:
    """Delete a pod whose supervisor cannot be reached."""

    pod: Pod


@dataclass(frozen=True)
class StopCreatingPods:
    """Keep the attempt's Job from creating the pods that it has not created yet."""

    attempt: int


@dataclass(frozen=True)
class DeleteAttempt:
    """Delete the attempt's objects, and its logs with them."""

    attempt: int


TeardownAction = AbortPod | ExpirePod | StopPod | DeletePod | StopCreatingPods | DeleteAttempt | ReleaseRoom
Action = StartAttempt | HoldRoom | TeardownAction


@dataclass(frozen=True)
class Decision:
    """A new status, the actions to take, and when to decide again.

    The status must be stored before any action is taken, because the actions destroy the evidence for it.
    """

    status: Status
    actions: list[Action] = field(default_factory=list)
    wake_after: timedelta | None = None
