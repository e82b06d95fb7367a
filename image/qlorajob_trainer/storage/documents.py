"""The small JSON files of an output. Each carries its format's version."""

import json
from typing import Any, TypeVar

from qlorajob.api.base import Model
from qlorajob.api.plan import Owner
from qlorajob.api.reasons import Reason
from qlorajob.api.report import RecordedAttempt
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.store import Store

FORMAT_VERSION = 1
RECIPE = 2
"""How new trainings set their model up. Recipe 1 loads the class for causal language models, quantises every linear
layer and no experts, and leaves the meaning of the targets to PEFT."""

Document = TypeVar("Document", bound=Model)


class TrainingIdentity(Model):
    """`training.json`, which says what training the output belongs to."""

    fingerprint: dict[str, Any]
    model_tensors: str | None = None
    """A hash that covers every tensor of a model in a folder. Outputs of older trainers lack it."""
    recipe: int = 1


class ResultChecksums(Model):
    """`checksums.json`, by which a finished output is verified. Outputs of older trainers lack it."""

    results: dict[str, dict[str, int]] = {}
    """The CRC-32 of each file, by its folder and its name."""


class CheckpointManifest(Model):
    """`checkpoint.json`, which is written last and marks a checkpoint as whole."""

    step: int
    files: dict[str, int]
    """The CRC-32 of each of the other files."""
    history: dict[str, Any]


class ClaimHolder(Owner):
    """A file in `.owners`."""

    beat: int | None
    """It counts up while the holder lives, and is None once the holder has let go."""


class AttemptFile(Model):
    """A file in `attempts`."""

    training: str
    """A hash of the fingerprint of the training that the attempt worked on."""
    attempt: RecordedAttempt


def encode(document: Model) -> bytes:
    fields = {"version": FORMAT_VERSION, **document.model_dump(mode="json", by_alias=True)}
    return (json.dumps(fields, indent=2, allow_nan=False) + "\n").encode()


def read(store: Store, key: str, kind: type[Document]) -> Document | None:
    """Read a file, or return None if it is missing or damaged. Another version of the format is an error."""
    try:
        fields = json.loads(store.read(key) or b"")
        if isinstance(fields, dict) and (version := fields.get("version")) != FORMAT_VERSION:
            message = f"the output's {key} has format version {version}, and this trainer reads {FORMAT_VERSION}"
            raise Diagnosed(Reason.OUTPUT_CONFLICT, message)
        return kind.model_validate(fields)
    except ValueError:
        return None
