"""Finds a dataset's files, and downloads those that are not on a volume."""

import functools
import posixpath
import urllib.parse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from qlorajob.api.locations import DataSource
from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob.api.uri import BUCKET_SCHEMES
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import cards, folders, layouts, options
from qlorajob_trainer.data.cards import CardConfig
from qlorajob_trainer.data.options import ReadOptions
from qlorajob_trainer.data.rows import MAX_BYTES, invalid
from qlorajob_trainer.storage import credentials

MAX_FILES = 10_000
_TIMEOUT_SECONDS = 60

Listing = tuple[dict[str, int], Callable[[str], Path]]
"""Each file's size by its relative path, which is "" if the URI names a file, and a function that downloads one."""


@dataclass(frozen=True)
class DataFiles:
    """The files to train on, and how they are read."""

    place: Place
    names: list[str]
    options: ReadOptions
    get: Callable[[str], Path]

    def __iter__(self) -> Iterator[tuple[Path, str]]:
        """Yield each file's local path and its name. A file is downloaded only once the one before has been read."""
        for name in self.names:
            yield self.get(name), name or PurePosixPath(str(self.place)).name


def fetch(place: Place, dataset: DataSource, scratch: Path, warnings: list[str]) -> DataFiles:
    """Choose a dataset's files: by the spec's own patterns, or else by its card, or else by their names."""
    sizes, get = _listing(place, scratch)
    if not sizes:
        raise invalid(f"{place} does not exist, or is empty")
    metadata: dict[str, Any] = {}
    for name in cards.FILES if dataset.config or not dataset.files else ():
        metadata |= cards.metadata_in(get(name), name, str(place)) if name in sizes else {}
    config = cards.config_in(metadata, dataset.config, str(place))
    names = _choose(list(sizes), place, dataset, config, warnings)
    if len(names) > MAX_FILES:
        raise invalid(f"{place} has {len(names):,} data files, and the limit is {MAX_FILES:,}")
    _require_within_limit(sum(sizes[name] for name in names), place)
    return DataFiles(place, names, options.of(config, dataset, str(place)), get)


def commit_of(place: Place, revision: str | None) -> str | None:
    """Return the commit that a revision of a dataset on the hub stands for, or None if there is no such revision."""
    info = _hub_info(place, revision, with_sizes=False)
    return str(info.sha) if info else None


def _choose(
    names: list[str], place: Place, dataset: DataSource, config: CardConfig | None, warnings: list[str]
) -> list[str]:
    if "" in names:
        return [""]
    if config and not dataset.files:
        return layouts.of_config(names, config, dataset.split, str(place), warnings)
    if place.scheme == "hf" and not place.path.strip("/") and not dataset.files:
        return layouts.of_repository(names, dataset, str(place), warnings)
    return folders.choose(names, dataset, str(place), warnings)


class FilesBeside:
    """Finds the files that rows name, such as images. A path starts at the row's file, or else at the dataset."""

    def __init__(self, place: Place, scratch: Path) -> None:
        self._place, self._scratch = place, scratch

    def find(self, data_file: str, path: str) -> Path | bytes:
        """Return a file on a volume, or the content of a remote one. A remote dataset cannot name a local file."""
        path = path.replace("\\", "/")
        names = [posixpath.normpath(posixpath.join(start, path)) for start in (posixpath.dirname(data_file), "")]
        if self._place.scheme == "file":
            root = Path(self._place.path)
            paths = [(root.parent if root.is_file() else root).absolute() / name for name in names]
            return next((each for each in paths if each.is_file()), paths[0])
        if self._place.scheme == "https":
            raise ValueError("a dataset on the web must hold its images itself, as bytes or data URIs")
        sizes, get = self._folder
        if not (name := next((name for name in names if name in sizes), None)):
            raise ValueError("the dataset has no such file")
        return get(name).read_bytes()

    @functools.cached_property
    def _folder(self) -> Listing:
        self._scratch.mkdir()
        listing = _listing(self._place, self._scratch)
        parent = self._place.model_copy(update={"path": posixpath.dirname(self._place.path.rstrip("/"))})
        return _listing(parent, self._scratch) if "" in listing[0] else listing


def _listing(place: Place, scratch: Path) -> Listing:
    ways = {"file": _on_disk, "hf": _on_the_hub, "https": _on_the_web} | dict.fromkeys(BUCKET_SCHEMES, _in_a_bucket)
    return ways[place.scheme](place, scratch)


def _require_within_limit(size: int, place: Place) -> None:
    if size > MAX_BYTES:
        raise invalid(f"{place} is larger than the limit of {MAX_BYTES // 2**30} GiB")


def _on_disk(place: Place, _: Path) -> Listing:
    root = Path(place.path)
    paths = {"": root} if root.is_file() else {str(path.relative_to(root)): path for path in root.rglob("*")}
    return {name: path.stat().st_size for name, path in paths.items() if path.is_file()}, root.joinpath


def _hub_info(place: Place, revision: str | None, with_sizes: bool) -> Any:
    from huggingface_hub import HfApi, errors

    hub, revision = HfApi(token=credentials.token(place)), urllib.parse.unquote(revision or "main")
    try:
        return hub.dataset_info(place.name, revision=revision, files_metadata=with_sizes, timeout=_TIMEOUT_SECONDS)
    except errors.GatedRepoError:
        raise
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        return None


def _on_the_hub(place: Place, _: Path) -> Listing:
    from huggingface_hub import HfApi

    hub, folder = HfApi(token=credentials.token(place)), place.path.strip("/")
    if not (info := _hub_info(place, place.revision, with_sizes=True)):
        revision = urllib.parse.unquote(place.revision or "main")
        raise invalid(f"the hub has no dataset {place} at {revision}, or it needs spec.dataset.tokenSecret")

    def download(name: str) -> Path:
        return Path(hub.hf_hub_download(info.id, f"{folder}/{name}".strip("/"), repo_type="dataset", revision=info.sha))

    inside = (file for file in info.siblings if PurePosixPath(file.rfilename).is_relative_to(folder))
    return {file.rfilename.removeprefix(folder).lstrip("/"): file.size or 0 for file in inside}, download


def _in_a_bucket(place: Place, scratch: Path) -> Listing:
    from qlorajob_trainer.storage.bucket import BucketStore

    store = BucketStore(place, scratch)
    size = store.size_of("")
    return store.sizes() if size is None else {"": size}, lambda name: store.download(name, scratch / "download")


def _on_the_web(place: Place, scratch: Path) -> Listing:
    """Download one file. httpx drops the token when a redirect leads to another host."""
    import httpx2

    url, path, token = f"https://{place.name}{place.path}", scratch / "download", credentials.token(place)
    headers = {"User-Agent": "qlorajob"} | ({"Authorization": f"Bearer {token}"} if token else {})
    try:
        with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
            if (code := response.status_code) >= 300:
                reason = Reason.STORAGE_UNREACHABLE if code in (408, 429) or code >= 500 else Reason.DATASET_INVALID
                advice = " (is spec.dataset.tokenSecret right?)" if code in (401, 403) else ""
                raise Diagnosed(reason, f"{place} answers {code} {response.reason_phrase}{advice}")
            _require_within_limit(int(response.headers.get("Content-Length", 0)), place)
            with path.open("wb") as file:
                for block in response.iter_bytes():
                    _require_within_limit(file.tell() + len(block), place)
                    file.write(block)
    except httpx2.RequestError as error:
        raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"cannot download {place}: {error}") from None
    return {"": path.stat().st_size}, lambda _: path
