"""Copies a starting adapter from a folder, the hub or a bucket to the pod's disk, where it can no longer change."""

import contextlib
import fnmatch
import shutil
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from huggingface_hub import errors, snapshot_download

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config

WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")
BASE_FILE, TRAINING_FILE = "base_model.json", "training.json"
NAMED_TEMPLATES = "additional_chat_templates"
"""The folder of a tokenizer's further templates. The copy is flat, so there a dot follows this name."""

_COMPANIONS = (
    *(adapter_config.FILE, BASE_FILE, "generation_config.json", *VOCABULARY_FILES, "merges.txt", "tokenization*.py"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", f"{NAMED_TEMPLATES}/*.jinja"),
)
# A job's output stands for the adapter in it.
_PREFIXES = ("", "adapter/")


def fetch(place: Place, copy: Path) -> Path:
    """Fill `copy` with the adapter's files, and with the `training.json` of the output that it lies in, if any."""
    copy.mkdir(parents=True)
    if place.scheme == "file":
        _from_a_folder(place, Path(place.path), copy)
    elif place.scheme == "hf":
        _from_a_folder(place, _from_the_hub(place), copy)
    else:
        _from_a_bucket(place, copy)
    return copy


def _from_a_folder(place: Place, folder: Path, copy: Path) -> None:
    if folder.is_file():
        raise _not_found(place, "is a file; name the folder that it lies in")
    patterns = ("*", *(f"{prefix}{NAMED_TEMPLATES}/*" for prefix in _PREFIXES), "adapter/*")
    names = {path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)}
    prefix = _copy(place, names, lambda name, path: shutil.copyfile(folder / name, path), copy)
    if (own := folder / prefix).name == "adapter" and (own.parent / TRAINING_FILE).is_file():
        shutil.copyfile(own.parent / TRAINING_FILE, copy / TRAINING_FILE)


def _from_the_hub(place: Place) -> Path:
    """Download one copy of the weights, and none of the checkpoints that a repository often has beside them."""
    revision, below = place.revision, PurePosixPath(place.path.strip("/"))
    for weights in WEIGHT_FILES:
        wanted = [str(below / prefix / name) for prefix in _PREFIXES for name in (*_COMPANIONS, weights, "config.json")]
        try:
            snapshot = Path(snapshot_download(place.name, revision=revision, allow_patterns=wanted))
        except errors.GatedRepoError:
            raise
        except errors.RepositoryNotFoundError:
            raise _not_found(place, "is not on the hub, or is private and needs spec.model.tokenSecret") from None
        except errors.RevisionNotFoundError:
            raise _not_found(place, f"has no revision {revision}") from None
        if any((snapshot / below / prefix / weights).is_file() for prefix in _PREFIXES):
            break
        revision = snapshot.name
    return snapshot / below


def _from_a_bucket(place: Place, copy: Path) -> None:
    from qlorajob_trainer.storage.bucket import BucketStore

    store = BucketStore(place, copy)
    versions = store.versions()
    prefix = _copy(place, versions, store.download, copy)
    now = store.versions()
    if any(now.get(name) != versions[name] for name in _needed(versions, prefix)):
        raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"{place} changed while the adapter was downloaded")
    if (own := PurePosixPath(place.path.strip("/"), prefix)).name == "adapter" and not (copy / BASE_FILE).exists():
        output = place.model_copy(update={"path": "/".join(own.parts[:-1])})
        with contextlib.suppress(Diagnosed):  # the key may reach the adapter alone, and then its base is warned of
            if content := BucketStore(output, copy).read(TRAINING_FILE):
                (copy / TRAINING_FILE).write_bytes(content)


def _copy(place: Place, names: Collection[str], download: Callable[[str, Path], object], copy: Path) -> str:
    """Download those of the place's files that are needed. Return the prefix that they have there."""
    prefix = next((each for each in _PREFIXES if each + adapter_config.FILE in names), None)
    if prefix is None:
        raise _not_found(place, _why_no_adapter(place, names))
    if not any(prefix + name in names for name in WEIGHT_FILES):
        raise _not_found(place, f"has no weights: neither {' nor '.join(WEIGHT_FILES)} is there")
    for name in _needed(names, prefix):
        download(name, copy / name.removeprefix(prefix).replace("/", "."))
    return prefix


def _needed(names: Collection[str], prefix: str) -> list[str]:
    weights = next(name for name in WEIGHT_FILES if prefix + name in names)
    return [name for pattern in (*_COMPANIONS, weights) for name in fnmatch.filter(names, prefix + pattern)]


def _why_no_adapter(place: Place, names: Collection[str]) -> str:
    if TRAINING_FILE in names:
        return "is the output of a training that has not saved its adapter/ yet"
    if "config.json" in names:
        return f"has no {adapter_config.FILE}; it holds a whole model, which belongs in spec.model.uri"
    is_there = names or place.scheme == "hf" or (place.scheme == "file" and Path(place.path).exists())
    return f"has no {adapter_config.FILE}" if is_there else "does not exist"


def _not_found(place: Place, problem: str) -> Diagnosed:
    return Diagnosed(Reason.MODEL_NOT_FOUND, f"spec.model.adapter: {place} {problem}")
