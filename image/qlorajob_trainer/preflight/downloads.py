"""Downloads the base model once for each pod, or once for all the pods that share a cache."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from qlorajob.api.plan import Plan
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import DownloadRecord
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models import base_model, model_files
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.bucket_model import BucketModel
from qlorajob_trainer.models.model_files import WeightDownload
from qlorajob_trainer.preflight import checks

T = TypeVar("T")

# `spec.model.cache` sets the first. The others are how a user moves the cache to a volume in `spec.pod.env`.
_CACHE_VARIABLES = ("HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME")
_LOG_EVERY_SECONDS = 30


def describe_model(
    plan: Plan, commit: str | None, recipe: int, group: ProcessGroup
) -> tuple[ModelInfo, WeightDownload | None]:
    """Fetch all of the model but its weights. Return it, with the download that is still to come."""
    if plan.model_source:
        found = group.broadcast(BucketModel.find(plan.model_source) if group.is_leader else None)
        assert found
        _in_turn(group, found.fetch_companions)
        return base_model.inspect(plan, None, recipe, found.folder), found.weight_download()
    if plan.model_is_folder:
        return base_model.inspect(plan, None, recipe), None
    base = _in_turn(group, lambda: base_model.inspect(plan, commit, recipe))
    sizes = group.broadcast(model_files.sizes_on_the_hub(base) if group.is_leader else {})
    return base, model_files.from_the_hub(base, sizes)


def announce(base: ModelInfo, download: WeightDownload, group: ProcessGroup) -> None:
    """Tell the operator what the model takes of each pod's own disk, and fail if the cache has no room for it."""
    if group.is_leader and not _cache_may_be_shared():
        companions = (path for path in base.folder.iterdir() if path.is_file() and path.name not in download.sizes)
        size = sum(download.sizes.values()) + sum(path.stat().st_size for path in companions)
        channel.send(DownloadRecord(size_bytes=size))
    if group.is_local_leader:
        checks.require_space(base.folder, _missing_bytes(base, download), "the model's download")


def fetch_weights(base: ModelInfo, download: WeightDownload, group: ProcessGroup) -> None:
    """Return once this rank's cache has the weights. All ranks must call it."""

    def fetch() -> None:
        if missing := _missing_bytes(base, download):
            print(f"qlorajob: downloading {missing / 2**20:,.1f} MiB of {base.title}", flush=True)
            with _logging_growth(download.growing):
                download.fetch()

    _in_turn(group, fetch)


def _cache_may_be_shared() -> bool:
    return any(os.environ.get(name) for name in _CACHE_VARIABLES)


def _in_turn(group: ProcessGroup, action: Callable[[], T]) -> T:
    """Run an action that fills the cache on the leader, then on each pod's first rank, then on the rest.

    The cache's own locks are not enough, as a mounted bucket has none across nodes. Pods that have a cache each need
    not wait for the leader.
    """
    turn = 2 if not group.is_local_leader else 1 if _cache_may_be_shared() and not group.is_leader else 0
    for _ in range(turn):
        group.barrier()
    result = action()
    for _ in range(turn, 2):
        group.barrier()
    return result


def _missing_bytes(base: ModelInfo, download: WeightDownload) -> int:
    return sum(size for name, size in download.sizes.items() if not (base.folder / name).is_file())


@contextlib.contextmanager
def _logging_growth(folder: Path) -> Iterator[None]:
    """Log a folder's growth. A pod that waits for another job's download would otherwise seem to hang."""

    def watch() -> None:
        first = last = _bytes_in(folder)
        logged_at = time.monotonic()
        while not done.wait(1):
            is_due = channel.pod_is_idle() or time.monotonic() - logged_at > _LOG_EVERY_SECONDS
            if is_due and (size := _bytes_in(folder)) != last:
                print(f"qlorajob: {max(size - first, 0) / 2**20:,.1f} MiB downloaded", flush=True)
                last, logged_at = size, time.monotonic()

    done = threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.glob("*"):
        with contextlib.suppress(OSError):  # a file is renamed once it is whole
            total += path.stat().st_size
    return total
