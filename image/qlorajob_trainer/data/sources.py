"""Finds a dataset's files, and fetches those that are not on a volume."""

import http.client
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import files
from qlorajob_trainer.data.decoding import MAX_BYTES
from qlorajob_trainer.data.rows import invalid
from qlorajob_trainer.storage import credentials

MAX_FILES = 10_000
_HELD_BACK_SPLITS = {"test", "validation", "valid", "val", "dev", "eval"}
_NOT_DATA = re.compile(r"(^|/)([._]|~\$)|(^|/)(dataset_infos?|dataset_dict|state|readme|license)\.\w+$", re.IGNORECASE)
_TIMEOUT_SECONDS = 60

Sizes = Mapping[str, int]
"""By each file's path below the place, which is "" where the place is itself a file."""
Fetch = Callable[[str], Path]


def fetch(place: Place, split: str | None, scratch: Path) -> Iterator[tuple[Path, str]]:
    """Each file with its name. One is fetched only when the one before has been read."""
    sizes, get = {"file": _on_disk, "hf": _on_the_hub, "s3": _in_s3, "https": _on_the_web}[place.scheme](place, scratch)
    if not sizes:
        raise invalid(f"{place} does not exist, or is empty")
    names = [""] if "" in sizes else choose(list(sizes), split, str(place))
    _require_within_limit(sum(sizes[name] for name in names), place)
    for name in names:
        yield get(name), name or PurePosixPath(str(place)).name


def choose(names: list[str], split: str | None, place: str) -> list[str]:
    """A folder's files to train on, in an order that does not depend on the file system."""
    data = sorted(name for name in names if files.kind_of(name) and not _NOT_DATA.search(name))
    data = [name for name in data if files.kind_of(name) != "text"] or data  # beside tables, text is notes
    chosen = [name for name in data if _mentions(name, split or "train")]
    subsets = {name.partition("/")[0] for name in chosen if "/" in name}
    if len(subsets) > 1:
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
    if size > MAX_BYTES:
        raise invalid(f"{place} is larger than the limit of {MAX_BYTES // 2**30} GiB")


def _on_disk(place: Place, _: Path) -> tuple[Sizes, Fetch]:
    root = Path(place.path)
    if root.is_file():
        return {"": root.stat().st_size}, lambda _: root
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return {str(path.relative_to(root)): path.stat().st_size for path in paths if path.is_file()}, root.joinpath


def _below(sizes: Sizes, folder: str) -> Sizes:
    if folder in sizes:
        return {"": sizes[folder]}
    prefix = f"{folder}/" if folder else ""
    return {name.removeprefix(prefix): size for name, size in sizes.items() if name.startswith(prefix)}


def _on_the_hub(place: Place, _: Path) -> tuple[Sizes, Fetch]:
    from huggingface_hub import HfApi, errors

    hub, folder = HfApi(token=credentials.token(place)), place.path.strip("/")
    try:
        revision = urllib.parse.unquote(place.revision or "main")
        info = hub.dataset_info(place.name, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS)
    except errors.GatedRepoError:
        raise
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise invalid(f"the hub has no dataset {place} at {revision}, or it needs spec.dataset.tokenSecret") from None

    def get(name: str) -> Path:
        path = f"{folder}/{name}".strip("/")
        return Path(hub.hf_hub_download(place.name, path, repo_type="dataset", revision=info.sha))

    return _below({file.rfilename: file.size or 0 for file in info.siblings}, folder), get


def _in_s3(place: Place, scratch: Path) -> tuple[Sizes, Fetch]:
    from qlorajob_trainer.storage.s3 import S3Store

    store = S3Store(place, scratch)
    size = store.size_of("")
    return store.sizes() if size is None else {"": size}, lambda name: store.download(name, scratch / "download")


def _on_the_web(place: Place, scratch: Path) -> tuple[Sizes, Fetch]:
    request = urllib.request.Request(f"https://{place.name}{place.path}", headers={"User-Agent": "qlorajob"})
    if token := credentials.token(place):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    path = scratch / "download"
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
            _require_within_limit(response.length or 0, place)
            while block := response.read(2**20):
                file.write(block)
                _require_within_limit(file.tell(), place)
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)
    except urllib.error.HTTPError as error:
        passing = error.code in (408, 429) or error.code >= 500
        advice = " (is spec.dataset.tokenSecret right?)" if error.code in (401, 403) else ""
        reason = Reason.STORAGE_UNREACHABLE if passing else Reason.DATASET_INVALID
        raise Diagnosed(reason, f"{place} answers {error.code} {error.reason}{advice}") from None
    except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
        raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"cannot download {place}: {error}") from None
    return {"": path.stat().st_size}, lambda _: path
