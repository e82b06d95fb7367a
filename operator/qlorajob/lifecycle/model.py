"""What `decide` takes and what it returns."""

from dataclasses import dataclass, field
from datetime import timedelta

from qlorajob.api.status import Status
from qlorajob.diagnosis.pods import Note, Pod

POLL = timedelta(seconds=3)


@dataclass(frozen=True)
class Gang:
    """An attempt's Indexed Job."""

    failed_indexes: frozenset[int] = frozenset()
    completed_indexes: frozenset[int] = frozenset()
    may_create_pods: bool = False
    in_queue: bool = False
    """Kueue manages it."""
    suspended: bool = False


@dataclass(frozen=True)
class Observed:
    """The current attempt, as it can be seen now."""

    gang: Gang | None = None
    pods: list[Pod] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    """Events about what has not started, and the API server's refusal to create it."""
    kept_attempts: list[int] = field(default_factory=list)
    """Those whose Jobs still exist."""


@dataclass(frozen=True)
class StartAttempt:
    attempt: int


@dataclass(frozen=True)
class AbortPod:
    """Tell the pod's supervisor to stop at once. Its log stays."""

    pod: Pod


@dataclass(frozen=True)
class ExpirePod:
    """Have the kubelet stop the pod. Its log stays."""

    pod: Pod


@dataclass(frozen=True)
class StopPod:
    """Give the pod SIGTERM and its grace period, to save a checkpoint. Its log stays."""

    pod: Pod


@dataclass(frozen=True)
class DeletePod:
    pod: Pod


@dataclass(frozen=True)
class StopCreatingPods:
    """Keep the attempt's Job from creating the pods that it still owes."""

    attempt: int


@dataclass(frozen=True)
class DeleteAttempt:
    """Delete the attempt's objects, logs included."""

    attempt: int


TeardownAction = AbortPod | ExpirePod | StopPod | DeletePod | StopCreatingPods | DeleteAttempt
Action = StartAttempt | TeardownAction


@dataclass(frozen=True)
class Decision:
    """The status must be stored before any action is taken: the actions destroy evidence."""

    status: Status
    actions: list[Action] = field(default_factory=list)
    wake_after: timedelta | None = None
