"""The supervisor's records, read strictly: one that is malformed or of another version is just a line."""

from typing import Annotated, Literal

from pydantic import Field, ValidationError

from qlorajob.api.base import Model
from qlorajob.api.status import Correction, DroppedOptimisation, Result
from qlorajob_supervisor.protocol import records

Count = Annotated[int, Field(ge=0, lt=2**31)]


class StackFrame(Model):
    file: str
    line: int
    function: str
    code: str = ""


class RankState(Model):
    rank: Count
    steps: Count
    ended: bool
    waiting: bool
    stack: list[StackFrame]


class Record(Result):
    """Every kind's fields. Those of `complete` are the job's result."""

    qlorajob: Literal[1]
    kind: Literal["progress", "error", "excerpt", "idle", "active", "stop", "killed", "complete", "guard", "exit"]
    time: float | None = None
    rank: Count | None = None
    repeated: bool = False
    step: Count = 0
    total_steps: Count | None = None
    loss: float | None = None
    tokens_per_second: Count | None = None
    eta_seconds: Count | None = None
    from_step: Count | None = None
    checkpoint_step: Count | None = None
    micro_batch_size: Count | None = None
    micro_batch_tokens: Count | None = None
    longest_example_tokens: Count | None = None
    uncheckpointed_layers: Count | None = None
    optimisations_dropped: list[DroppedOptimisation] | None = None
    reason: str | None = None
    lines: list[str] = []
    seconds: Count = 0
    timed_out: bool = False
    after_error: bool = False
    ranks: list[RankState] = []
    killed: list[Count] = []
    why: str | None = None
    signal: Count | None = None
    code: int = 0
    corrections: list[Correction] = []


def parse(line: str) -> Record | None:
    try:
        return Record.model_validate_json(line.removeprefix(records.MARK))
    except (ValidationError, UnicodeError):
        return None
