"""Tells whether a starting adapter was trained on this base model, where the shapes cannot, and notes that in ours."""

import json
import re
from pathlib import Path

from qlorajob.api.base import Model
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config, adapter_files, identity, model_files
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.starting_adapter import StartingAdapter
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.documents import TrainingIdentity

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_IN_THE_CACHE = re.compile(r".*/models--([^/]+?)--([^/]+)/snapshots/.*")
_COMMIT = re.compile("[0-9a-f]{40}")
# What mirrors and quantised copies add to a model's name.
_OF_A_COPY = re.compile(r"^meta-|([-_](unsloth|bnb|[48]-?bit|nf4|fp8|b?f16|fp16|hf))+$")
_OVERRIDE = f"If you are sure of it, set base_model_name_or_path to null in the {adapter_config.FILE} of a copy"


class BaseIdentity(Model):
    """An adapter's `base_model.json`. It may be published, so it holds no path."""

    commit: str | None = None
    tensors: str | None = None
    """A hash that covers every tensor. A model that is stored quantised has none, as it stands for its original."""


def write(base: ModelInfo, folder: Path) -> None:
    found = BaseIdentity(commit=base.revision, tensors=None if base.quantization else _of_weights(base))
    (folder / adapter_files.BASE_FILE).write_bytes(documents.encode(found))


def compare_names(start: StartingAdapter, base: ModelInfo) -> list[str]:
    """Fail if the names show another base model. Return a warning if neither they nor the weights can settle it."""
    name, known = _IN_THE_CACHE.sub(r"\1/\2", start.config.base_model_name_or_path or ""), _identity_in(start)
    unsure = f"Only the shapes show that the starting adapter belongs to {base.title}"
    risk = "On other weights of the same shapes, it would give a wrong model."
    if not name:
        return [f"{unsure}, as it names no base model. {risk}"]
    if _hash_to_compare(start, base) or (base.revision and known.commit == base.revision):
        return []
    if name.rstrip("/").lower() == base.title.rstrip("/").lower():
        if base.revision and _COMMIT.fullmatch(commit := known.commit or start.config.revision or ""):
            moved = f"The starting adapter was trained on the commit {commit} of {name}, and this is {base.revision}."
            return [] if commit == base.revision else [f"{moved} If the weights differ, name it in spec.model.uri."]
        return []
    if base.revision and _HUB_NAME.fullmatch(name) and _stem(name) != _stem(base.name):
        raise _another_model(start, f"was trained on {name}, and spec.model.uri is {base.title}")
    return [f"{unsure}, as it was trained on {name}. {risk}"]


def compare_weights(start: StartingAdapter, base: ModelInfo, tensors: str) -> None:
    """Fail if the adapter has noted other weights than those of the model in a folder, whose hash is `tensors`."""
    if (noted := _hash_to_compare(start, base)) and noted != tensors and noted != _of_weights(base):
        name = start.config.base_model_name_or_path
        raise _another_model(start, f"was trained on {name}, whose weights were not those that {base.title} has")


def _hash_to_compare(start: StartingAdapter, base: ModelInfo) -> str | None:
    is_comparable = start.config.base_model_name_or_path and not (base.revision or base.quantization)
    return _identity_in(start).tensors if is_comparable else None


def _identity_in(start: StartingAdapter) -> BaseIdentity:
    """Read what the adapter says of its base model, or else what the output of an older trainer does."""
    paths = (start.folder / name for name in (adapter_files.BASE_FILE, adapter_files.TRAINING_FILE))
    if not (path := next((each for each in paths if each.is_file()), None)):
        return BaseIdentity()
    try:
        fields = dict(json.loads(path.read_bytes()))
        if (version := fields.get("version")) != documents.FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, and this trainer reads {documents.FORMAT_VERSION}")
        if path.name == adapter_files.BASE_FILE:
            return BaseIdentity.model_validate(fields)
        begun = TrainingIdentity.model_validate(fields)
    except (ValueError, TypeError) as error:
        if path.name == adapter_files.TRAINING_FILE:  # another program's file may have that name
            return BaseIdentity()
        raise adapter_config.refusal(start.title, f"has a {path.name} that cannot be read: {error}") from None
    model = str(begun.fingerprint.get("model"))
    return BaseIdentity(commit=model if _COMMIT.fullmatch(model) else None, tensors=begun.model_tensors)


def _of_weights(base: ModelInfo) -> str:
    """Hash only the files that are loaded. A folder or a cache may also have the weights in a second format."""
    return identity.of_tensors(base.folder, names=model_files.weights_of(base))


def _stem(name: str) -> str:
    return _OF_A_COPY.sub("", name.rpartition("/")[2].lower())


def _another_model(start: StartingAdapter, problem: str) -> Diagnosed:
    return adapter_config.refusal(start.title, f"{problem}. Use the model that it was trained on. {_OVERRIDE}")
