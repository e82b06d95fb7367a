"""Finds a dataset's files, and downloads those that are not on a volume."""

import re
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import files
from qlorajob_trainer.data.rows import invalid
from qlorajob_trainer.storage import credentials

MAX_FILES = 10_000
_HELD_BACK_SPLITS = {"test", "validation", "valid", "val", "dev", "eval"}
_NOT_DATA = re.compile(r"(^|/)([._]|~\$)|(^|/)(dataset_infos?|dataset_dict|state|readme|license)\.\w+$", re.IGNORECASE)
_TIMEOUT_SECONDS = 60

Listing = tuple[dict[str, int], Callable[[str], Path]]
"""Each file's size by its relative path, which is "" if the URI names a file, and a function that downloads one."""


def fetch(place: Place, split: str | None, scratch: Path) -> Iterator[tuple[Path, str]]:
    """Yield each file's local path and its name. A file is downloaded only once the one before has been read."""
    sizes, get = {"file": _on_disk, "hf": _on_the_hub, "s3": _in_s3, "https": _on_the_web}[place.scheme](place, scratch)
    if not sizes:
        raise invalid(f"{place} does not exist, or is empty")
    names = [""] if "" in sizes else choose(list(sizes), split, str(place))
    _require_within_limit(sum(sizes[name] for name in names), place)
    for name in names:
        yield get(name), name or PurePosixPath(str(place)).name


def choose(names: list[str], split: str | None, place: str) -> list[str]:
    """Choose which of a folder's files to train on, in an order that does not depend on the file system."""
    data = sorted(name for name in names if files.kind_of(name) and not _NOT_DATA.search(name))
    data = [name for name in data if files.kind_of(name) != "text"] or data  # beside other data, text is notes
    chosen = [name for name in data if _mentions(name, split or "train")]
    if len(subsets := {name.partition("/")[0] for name in chosen if "/" in name}) > 1:
        raise invalid(f"{place} has several subsets ({', '.join(sorted(subsets)[:8])}): add one to spec.dataset.uri")
    if not chosen and split is None:
        chosen = [name for name in data if not any(_mentions(name, word) for word in _HELD_BACK_SPLITS)]
    if not chosen:
        found = ", ".join(sorted(data or names)[:8])
        raise invalid(f"{place} has no data file of the split {split or 'train'} (spec.dataset.split), only {found}")
    if len(chosen) > MAX_FILES:
        raise invalid(f"{place} has {len(chosen):,} data files, and the limit is {MAX_FILES:,}")
    stems: dict[str, str] = {}
    for name in chosen:
        if (twin := stems.setdefault(name.removesuffix(".gz").rpartition(".")[0], name)) != name:
            raise invalid(f"{place} has both {twin} and {name}, which may be the same rows: name one file")
    return chosen


def _mentions(name: str, word: str) -> bool:
    return re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", name, re.IGNORECASE) is not None


def _require_within_limit(size: int, place: Place) -> None:
    if size > files.MAX_BYTES:
        raise invalid(f"{place} is larger than the limit of {files.MAX_BYTES // 2**30} GiB")


def _on_disk(place: Place, _: Path) -> Listing:
    root = Path(place.path)
    paths = {"": root} if root.is_file() else {str(path.relative_to(root)): path for path in root.rglob("*")}
    return {name: path.stat().st_size for name, path in paths.items() if path.is_file()}, root.joinpath


def _on_the_hub(place: Place, _: Path) -> Listing:
    from huggingface_hub import HfApi, errors

    hub, folder = HfApi(token=credentials.variable(place, "TOKEN")), place.path.strip("/")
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

    url, path, token = f"https://{place.name}{place.path}", scratch / "download", credentials.variable(place, "TOKEN")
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
