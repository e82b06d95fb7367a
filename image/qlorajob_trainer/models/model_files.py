"""Says which of a model's files hold its weights, and describes their download from the hub."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from transformers.utils import has_file
from transformers.utils.hub import cached_files

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config, base_model
from qlorajob_trainer.models.base_model import ModelInfo

FILES_AT_ONCE = 8
_FORMATS = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class WeightDownload:
    """The weights that a pod's cache must hold before the model is loaded."""

    sizes: dict[str, int]
    """Each file's size, by its path below the model's folder."""
    fetch: Callable[[], object]
    """Downloads the files that are not there yet. A file shows under its name only once it is whole."""
    growing: Path
    """The folder that fills meanwhile, even if it is another job that downloads."""


def weight_names(model: str, has: Callable[[str], bool], read: Callable[[str], bytes]) -> list[str]:
    """Return the files of the first format that the model has. Any other copy of its weights is never read."""
    for name in _FORMATS:
        if has(name):
            return [name]
        if has(index := f"{name}.index.json"):
            return sorted(set(json.loads(read(index))["weight_map"].values()))
    if has(adapter_config.FILE):
        raise adapter_config.taken_for_a_model(model, read(adapter_config.FILE))
    raise Diagnosed(Reason.MODEL_NOT_FOUND, f"{model} has no weights: neither {' nor '.join(_FORMATS)} is there")


def weights_of(base: ModelInfo) -> list[str]:
    """Return the names of the weights' files, without downloading them."""

    def has(name: str) -> bool:
        return (base.folder / name).is_file() or bool(has_file(base.name, name, revision=base.revision))

    def read(name: str) -> bytes:
        return (base_model.fetch(base.name, base.revision, base.folder, name) or base.folder / name).read_bytes()

    return weight_names(base.title, has, read)


def sizes_on_the_hub(base: ModelInfo) -> dict[str, int]:
    """Return the sizes of the weights' files. The hub is asked only about those that the cache lacks."""

    def size(name: str) -> int:
        return int(hf_hub_download(base.name, name, revision=base.revision, dry_run=True).file_size or 0)

    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        return dict(zip(names := weights_of(base), pool.map(size, names), strict=True))


def from_the_hub(base: ModelInfo, sizes: dict[str, int]) -> WeightDownload:
    return WeightDownload(sizes, lambda: paths(base, list(sizes)), base.folder.parents[1] / "blobs")


def paths(base: ModelInfo, names: list[str]) -> list[Path]:
    """Return where these files are, once they are downloaded."""
    return [Path(path) for path in cached_files(base.name, names, revision=base.revision) or ()]
