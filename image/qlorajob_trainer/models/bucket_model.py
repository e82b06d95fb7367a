"""Copies a model from a bucket into the cache that the hub's downloads go to."""

import contextlib
import hashlib
import json
import re
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from huggingface_hub import constants
from huggingface_hub.utils import WeakFileLock

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config, model_files
from qlorajob_trainer.models.model_files import WeightDownload

if TYPE_CHECKING:
    from qlorajob_trainer.storage.bucket import BucketStore

# The config, the tokenizer, the processor and the model's own code, under the names that transformers gives them.
_COMPANION = re.compile(
    r"(additional_chat_templates/)?\w[^/]*\.(json|jinja|txt|py|model|spm|bpe|codes|tiktoken|model\.v\w+)"
)
_ABANDONED_AFTER_SECONDS = 600


@dataclass(frozen=True)
class BucketModel:
    """A model's files as they were at one moment. Each such state has a folder of its own, so two are never mixed."""

    place: Place
    versions: dict[str, str]
    """The version of each file that is needed."""
    weights: dict[str, int]
    """The size of each of those that holds weights."""

    @classmethod
    def find(cls, place: Place) -> Self:
        store = _store(place)
        versions, sizes = store.versions(), store.sizes()
        if "config.json" not in versions:
            if name := next((name for name in adapter_config.PLACES if name in versions), None):
                raise adapter_config.taken_for_a_model(str(place), store.read(name) or b"")
            raise Diagnosed(Reason.MODEL_NOT_FOUND, f"{place} {'has no config.json' if versions else 'does not exist'}")
        weights = model_files.weight_names(str(place), versions.__contains__, lambda name: store.read(name) or b"")
        if absent := [name for name in weights if name not in versions or name not in sizes]:
            raise Diagnosed(Reason.MODEL_NOT_FOUND, f"{place} lacks {absent[0]}, which its index names")
        needed = {name: version for name, version in versions.items() if name in weights or _COMPANION.fullmatch(name)}
        return cls(place, needed, {name: sizes[name] for name in weights})

    @property
    def folder(self) -> Path:
        state = json.dumps([str(self.place), self.versions], sort_keys=True)
        return Path(constants.HF_HUB_CACHE, "buckets", hashlib.sha256(state.encode()).hexdigest()[:32])

    def fetch_companions(self) -> None:
        self._fetch(name for name in self.versions if name not in self.weights)

    def weight_download(self) -> WeightDownload:
        return WeightDownload(self.weights, lambda: self._fetch(self.weights), self.folder)

    def _fetch(self, names: Iterable[str]) -> None:
        self._remove_abandoned()
        if not (missing := [name for name in names if not (self.folder / name).is_file()]):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        store = _store(self.place)

        def require_unchanged() -> None:
            now = store.versions()
            if name := next((name for name, version in self.versions.items() if now.get(name) != version), None):
                raise Diagnosed(
                    Reason.STORAGE_UNREACHABLE, f"{self.place}/{name} changed while the model was downloaded"
                )

        # The lock only saves work. Some volumes have none that other nodes see, so each download has its own name.
        with WeakFileLock(self.folder / ".lock"):
            for name in (name for name in missing if not (self.folder / name).is_file()):
                partial = self.folder / f".{uuid.uuid4().hex}.partial"
                try:
                    store.download(name, partial)
                    require_unchanged()
                    (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    partial.replace(self.folder / name)
                finally:
                    partial.unlink(missing_ok=True)

    def _remove_abandoned(self) -> None:
        for path in self.folder.glob(".*.partial"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()


def _store(place: Place) -> "BucketStore":
    from qlorajob_trainer.storage.bucket import BucketStore

    return BucketStore(place, Path(constants.HF_HUB_CACHE))
