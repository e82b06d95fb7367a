"""Defines launch.json, in which the operator tells the supervisor what to start."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

LAUNCH_FILE = "launch.json"
POD_INDEX = "{podIndex}"
SECRET_PREFIX = "QLORAJOB_SECRET_"
"""The pod gets each Secret of its `envFrom` a second time under this prefix, as the operator cannot know their keys."""
_LEFT_OUT_WHILE_EMPTY = ("secret_variables", "secret_paths", "gpu_rotation")


@dataclass(frozen=True)
class Launch:
    """The contents of launch.json."""

    launcher: list[str]
    """Python's arguments for starting the launcher, with POD_INDEX in place of the pod's index."""
    script: str | None
    """The path of the user's script, or None for the built-in trainer."""
    arguments: list[str]
    environment: dict[str, str]
    gpus: int
    """The number of GPUs in each pod."""
    ranks: int
    """The number of ranks in each pod."""
    stall_timeout_seconds: int
    grace_period_seconds: int
    guard: bool = False
    """Whether to correct the script's settings that cannot work on several ranks."""
    secret_variables: list[str] = field(default_factory=list)
    """The names of the variables that hold a key of a Secret."""
    secret_paths: list[str] = field(default_factory=list)
    """Where Secrets are mounted."""
    gpu_rotation: int = 0
    """By how many places the ranks are moved along the pod's GPUs, to see whether a failure follows a GPU."""
    version: int = 1

    def to_json(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value or name not in _LEFT_OUT_WHILE_EMPTY}
        return json.dumps(fields, indent=2) + "\n"

    @classmethod
    def read(cls, folder: str) -> Launch:
        """Read launch.json from the config folder."""
        fields = json.loads(Path(folder, LAUNCH_FILE).read_text(encoding="utf-8"))
        # Unknown fields are ignored, because a retry's supervisor may be older than the operator that wrote the file.
        return cls(**{name: value for name, value in fields.items() if name in cls.__dataclass_fields__})
