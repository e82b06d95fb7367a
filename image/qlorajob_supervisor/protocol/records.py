"""The records that the supervisor writes for the operator: one line of JSON each, among the job's own output.

A rank sends download, progress, warnings, error, stop and complete records through the channel, and the supervisor
makes the rest. The operator validates log lines against these same classes. Either side may be of another release, so a
new field must be optional, and an existing one must keep its name and meaning.
"""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Literal

from qlorajob_supervisor.protocol.wire import Message

VERSION = 1
# The record separator of RFC 7464. The supervisor strips it from the job's output, so printing cannot forge a record.
MARK = "\x1e"
DECLARED_ERROR = "qlorajob: rank {rank} failed with {reason}: {message}"
"""How the supervisor tells a reader of the log about an error whose reason is known."""

CorrectionName = Literal["DeviceBound", "DeviceMapCorrected", "DeviceMapRemoved", "CheckpointingCorrected"]


@dataclass(frozen=True)
class Record(Message):
    """The fields that any record may have. The supervisor fills them in, so a rank leaves them out."""

    time: float | None = None
    """When the record was first written, in seconds since the epoch."""
    rank: int | None = None
    """The global rank that sent it, or the pod's first rank."""
    repeated: bool | None = None
    """True if it tells of something earlier than the lines above it, so that its place in the log means nothing."""
    corrections: list[CorrectionName] | None = None
    """Everything that the guard has changed so far. It is repeated because the operator reads only the log's end."""


@dataclass(frozen=True)
class DroppedFastPath:
    """An optimisation that the trainer tried and left out, with the reason."""

    name: str
    reason: str


@dataclass(frozen=True)
class ProgressRecord(Record):
    """Reports how far the training is, and the sizes that this attempt has chosen."""

    kind = "progress"
    step: int = 0
    total_steps: int | None = None
    loss: float | None = None
    reward_accuracy: float | None = None
    reward_margin: float | None = None
    eval_loss: float | None = None
    best_eval_loss: float | None = None
    best_step: int | None = None
    tokens_per_second: int | None = None
    eta_seconds: int | None = None
    from_step: int | None = None
    """The checkpoint that this attempt resumed from, or 0."""
    checkpoint_step: int | None = None
    """The newest checkpoint that has been saved."""
    micro_batch_size: int | None = None
    """The most examples in a micro-batch."""
    micro_batch_tokens: int | None = None
    """The most tokens in a micro-batch. A trainer that reports this also accepts it in its plan."""
    longest_example_tokens: int | None = None
    """The length of the longest example, which is the smallest that a micro-batch can be made."""
    uncheckpointed_layers: int | None = None
    fewest_pods: int | None = None
    """The fewest pods that the job fits in, by the trainer's estimate."""
    optimisations_dropped: list[DroppedFastPath] | None = None
    straggler_rank: int | None = None
    """The rank that holds the others back, if one does."""
    straggler_slowdown: float | None = None
    """Its compute time for each token, over the median of the other ranks'."""
    made_at: float | None = None
    """When a script made the step, on the monotonic clock. Only the supervisor reads it, and it is not logged."""

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> ProgressRecord:
        if dropped := fields.get("optimisationsDropped"):
            dropped = [DroppedFastPath(each["name"], each["reason"]) for each in dropped]
        return super().from_wire({**fields, "optimisationsDropped": dropped})


@dataclass(frozen=True)
class DownloadRecord(Record):
    """Reports how much the model's download is about to put on each pod's own disk."""

    kind = "download"
    size_bytes: int = 0
    """It is often more than 2**31, unlike the counts of the other records."""


@dataclass(frozen=True)
class WarningsRecord(Record):
    """Reports what the trainer's checks have found, before it trains. The complete record repeats it."""

    kind = "warnings"
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CompleteRecord(Record):
    """Reports that the output is whole. Its fields become `status.result`."""

    kind = "complete"
    eval_loss_before: float | None = None
    eval_loss_after: float | None = None
    eval_reward_accuracy: float | None = None
    eval_reward_margin: float | None = None
    best_step: int | None = None
    adapter_step: int | None = None
    stopped_early: bool | None = None
    rows_read: int | None = None
    rows_truncated: int | None = None
    rows_skipped: int | None = None
    warnings: list[str] | None = None


@dataclass(frozen=True)
class StopRecord(Record):
    """Reports that the pod is stopping before the training is complete."""

    kind = "stop"
    why: str | None = None
    """One of "signal" (the pod got one), "abort" (the operator asked) and "agreed" (the ranks saved and stopped)."""
    signal: int | None = None


@dataclass(frozen=True)
class ErrorRecord(Record):
    """Quotes the exception that ended a rank, as a short traceback."""

    kind = "error"
    lines: list[str] = field(default_factory=list)
    reason: str | None = None
    """The value for `status.failure.reason`, if the code that raised the exception knew it."""
    counterpart: str | None = None
    """The package that lacks the attribute or the parameter that the exception is about."""


@dataclass(frozen=True)
class ExcerptRecord(Record):
    """Repeats lines that looked like errors, after later output has pushed them out of the log's end."""

    kind = "excerpt"
    lines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SourceLine:
    """One frame of a stack, with the line of code that it is at."""

    file: str
    line: int
    function: str
    code: str = ""


@dataclass(frozen=True)
class Collective:
    """A collective of all ranks, as one rank's flight recorder has it."""

    number: int
    """Its place in the sequence of collectives, which must be the same on every rank."""
    name: str
    sizes: str
    finished: bool
    is_routine: bool
    """True if the rank has gone from its previous collective to one like this before."""


@dataclass(frozen=True)
class Position(Message):
    """What a rank of the trainer is working on. It says so beforehand, because a crash leaves it no time afterwards."""

    kind = "position"
    phase: str
    step: int | None = None
    rows: list[str] | None = None
    """The file and line of the first few examples that it is working on."""
    row_count: int | None = None
    rows_are_at_fault: bool | None = None
    """True once a failure has been narrowed down to these rows."""


@dataclass(frozen=True)
class RankSnapshot:
    """Where a rank is, or where it was when it ended."""

    rank: int
    steps: int
    ended: bool
    waiting: bool
    """True if it is waiting for other ranks."""
    stack: list[SourceLine]
    collective: Collective | None = None
    """The collective that it waits in, or else its last."""
    position: Position | None = None
    gpu: str | None = None


@dataclass(frozen=True)
class EndRecord(Record):
    """Reports that one rank has ended by itself."""

    kind = "end"
    how: str = "failed"
    """One of "finished" (it exits with 0), "failed" and "vanished" (it said nothing, so its exit code is unknown)."""
    state: RankSnapshot | None = None
    out_of_memory: bool | None = None
    """Whether the kernel has just killed a process of the pod for lack of memory. None if the cgroup does not say."""


@dataclass(frozen=True)
class UnmetRequirement:
    """A package's requirement on another, which is missing or in a version outside `specifier`."""

    package: str
    needs: str
    specifier: str


@dataclass(frozen=True)
class LibrariesRecord(Record):
    """Lists the installed packages, once a rank has failed or the pod has gone idle."""

    kind = "libraries"
    versions: dict[str, str] = field(default_factory=dict)
    unmet: list[UnmetRequirement] = field(default_factory=list)


@dataclass(frozen=True)
class IdleRecord(Record):
    """Reports that nothing in the pod has worked or printed for some time."""

    kind = "idle"
    seconds: int = 0
    timed_out: bool = False
    """True once `seconds` has reached the job's stall timeout."""
    after_error: bool = False
    """True if the pod went quiet soon after it printed something like an error."""
    ranks: list[RankSnapshot] = field(default_factory=list)


@dataclass(frozen=True)
class ActiveRecord(Record):
    """Reports that a pod that was idle is working again."""

    kind = "active"


@dataclass(frozen=True)
class KilledRecord(Record):
    """Lists the ranks that the supervisor killed after another had failed, so that they are not blamed."""

    kind = "killed"
    killed: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class GuardRecord(Record):
    """Reports that the guard has changed a script's behaviour in a new way. See `corrections`."""

    kind = "guard"


@dataclass(frozen=True)
class ExitRecord(Record):
    """Gives the pod's exit code. It is the last line of the log."""

    kind = "exit"
    code: int = 0
    out_of_memory: bool | None = None
    """As in an end record."""


def encode(record: Record) -> bytes:
    """Return the record as a line of the log."""
    fields = {"qlorajob": VERSION, **record.to_wire()}
    return f"{MARK}{json.dumps(fields, separators=(',', ':'))}\n".encode()


def fit(records: list[Record], limit: int) -> bytes:
    """Encode as many records as fit in `limit` bytes, in order. A record that is too long is shortened first."""
    content = b""
    for record in records:
        fitted: Record | None = record
        while fitted and len(content) + len(encode(fitted)) > limit:
            fitted = _shortened(fitted)
        content += encode(fitted) if fitted else b""
    return content


def _shortened(record: Record) -> Record | None:
    """Drop an error's first line, or a completion's last warning. Return None if there is nothing to spare."""
    if isinstance(record, ErrorRecord) and len(record.lines) > 1:
        return dataclasses.replace(record, lines=record.lines[1:])
    if isinstance(record, CompleteRecord) and record.warnings:
        return dataclasses.replace(record, warnings=record.warnings[:-1])
    return None
