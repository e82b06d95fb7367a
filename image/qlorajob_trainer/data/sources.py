"""Finds a dataset's files, and downloads those that are not on a volume."""

import functools
import posixpath
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import folders
from qlorajob_trainer.data.rows import MAX_BYTES, invalid
from qlorajob_trainer.storage import credentials

_TIMEOUT_SECONDS = 60

Listing = tuple[dict[str, int], Callable[[str], Path]]
"""Each file's size by its relative path, which is "" if the URI names a file, and a function that downloads one."""


def fetch(place: Place, dataset: Dataset, scratch: Path, warnings: list[str]) -> Iterator[tuple[Path, str]]:
    """Yield each file's local path and its name. A file is downloaded only once the one before has been read."""
    sizes, get = _listing(place, scratch)
    if not sizes:
        raise invalid(f"{place} does not exist, or is empty")
    names = [""] if "" in sizes else folders.choose(list(sizes), dataset, str(place), warnings)
    _require_within_limit(sum(sizes[name] for name in names), place)
    for name in names:
        yield get(name), name or PurePosixPath(str(place)).name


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
    return {"file": _on_disk, "hf": _on_the_hub, "s3": _in_s3, "https": _on_the_web}[place.scheme](place, scratch)


def _require_within_limit(size: int, place: Place) -> None:
    if size > MAX_BYTES:
        raise invalid(f"{place} is larger than the limit of {MAX_BYTES // 2**30} GiB")


def _on_disk(place: Place, _: Path) -> Listing:
    root = Path(place.path)
    paths = {"": root} if root.is_file() else {str(path.relative_to(root)): path for path in root.rglob("*")}
    return {name: path.stat().st_size for name, path in paths.items() if path.is_file()}, root.joinpath


def _on_the_hub(place: Place, _: Path) -> Listing:
    from huggingface_hub import HfApi, errors

    hub, folder = HfApi(token=credentials.token(place)), place.path.strip("/")
    try:
        revision = urllib.parse.unquote(place.revision or "main")
        info = hub.dataset_info(place.name, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS)
    except errors.GatedRepoError:
        raise
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise invalid(f"the hub has no dataset {place} at {revision}, or it needs spec.dataset.tokenSecret") from None

    def download(name: str) -> Path:
        return Path(hub.hf_hub_download(info.id, f"{folder}/{name}".strip("/"), repo_type="dataset", revision=info.sha))

    inside = (file for file in info.siblings if PurePosixPath(file.rfilename).is_relative_to(folder))
    return {file.rfilename.removeprefix(folder).lstrip("/"): file.size or 0 for file in inside}, download


def _in_s3(place: Place, scratch: Path) -> Listing:
    from qlorajob_trainer.storage.s3 import S3Store

    store = S3Store(place, scratch)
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
