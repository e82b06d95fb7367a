"""Copies a finished result to the hub or to S3."""

from pathlib import Path

from huggingface_hub import HfApi

from qlorajob.api.plan import Place
from qlorajob_trainer.storage import credentials
from qlorajob_trainer.storage.output import REPORT_FILE, RESULTS, OutputWriter, open_store


def require_access(place: Place, scratch: Path) -> None:
    """Fail before the training if the copy could not be made afterwards."""
    if place.scheme == "hf":
        _repository(place)
    else:
        open_store(place, scratch)


def send(place: Place, output: OutputWriter, with_merged: bool, scratch: Path) -> None:
    print(f"qlorajob: copying the result to {place}")
    output.claim.check()
    if place.scheme == "hf":
        hub, repository = _repository(place)
        folder = output.store.get_folder("merged" if with_merged else "adapter")
        hub.upload_folder(repo_id=repository, folder_path=folder, revision=place.revision)
        return
    from qlorajob_trainer.storage.bucket import BucketStore

    store = BucketStore(place, scratch)
    for result in RESULTS if with_merged else ("adapter",):
        store.copy_folder(output.store.get_folder(result), result, RESULTS[result])
    store.write(REPORT_FILE, output.store.read(REPORT_FILE) or b"")


def _repository(place: Place) -> tuple[HfApi, str]:
    hub = HfApi(token=credentials.token(place))
    repository = hub.create_repo(place.name, private=place.private, exist_ok=True).repo_id
    if place.revision:
        hub.create_branch(repository, branch=place.revision, exist_ok=True)
    return hub, repository
