"""Copies a finished result to the hub, a bucket or a registry, in place of any earlier one."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors

from qlorajob.api.plan import Place, Plan
from qlorajob.api.reasons import Reason
from qlorajob.api.report import Report
from qlorajob.reporting import page
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import credentials, documents, report_page
from qlorajob_trainer.storage.oci import image
from qlorajob_trainer.storage.output import GGUF_FILE, REPORT_FILE, RESULTS, OutputWriter, has_our_modelfile, open_store

if TYPE_CHECKING:
    from qlorajob_trainer.storage.bucket import BucketStore

# These are about the repository and its terms, and not about one result.
_KEPT_ON_THE_HUB = re.compile(r"\.git(attributes|ignore)|(licen[cs]e|notice|use_policy)[^/]*", re.IGNORECASE)


def targets(plan: Plan) -> list[Place]:
    """Return the places to copy to. The output itself holds the result already."""
    return [place for place in plan.copies if _path_in(place, plan.output) != PurePosixPath()]


def require_access(place: Place, plan: Plan, scratch: Path) -> None:
    """Fail before the training if the copy could not be made afterwards, or would remove what the job itself needs."""
    if place.scheme == "hf":
        if place.name.lower() == plan.model.lower() and place.revision in (None, "main", plan.model_revision):
            _refuse_unless(plan.merge, place, "is the base model, which the adapter would replace")
        if (start := plan.adapter) and (start.scheme, start.name.lower()) == ("hf", place.name.lower()):
            is_apart = place.revision not in (None, "main", start.revision)
            _refuse_unless(is_apart, place, "is the starting adapter (spec.model.adapter), which a copy would replace")
        _repository(place)
        return
    if place.scheme == "oci":
        image.require_access(place)
        return
    for field, own in _needed_places(plan):
        is_apart = not any(_path_in(place, own, result) for result in (*RESULTS, REPORT_FILE, report_page.FILE))
        _refuse_unless(is_apart, place, f"would have {own} (spec.{field}) among the files that a copy replaces")
    open_store(place, scratch)
    _bucket(place, scratch)


def send(place: Place, output: OutputWriter, plan: Plan, scratch: Path) -> None:
    print(f"qlorajob: copying the result to {place}")
    output.claim.check()
    if place.scheme not in ("hf", "oci"):
        _fill_bucket(_bucket(place, scratch), output, plan)
        return
    # These places may be public, so they get no report, which can quote rows and prompts.
    model = output.store.get_folder(place.oci.result or ("merged" if plan.merge else "adapter"))
    formats: dict[str, Path] = {name: output.store.get_folder(name) for name in plan.formats}
    if place.scheme == "hf":
        _commit(place, _files_in({"": model} | formats))
    else:
        digest = image.push(place, _files_in({image.MODEL_FOLDER: model} | formats), output.claim.check)
        print(f"qlorajob: published {place}@{digest}")


def _files_in(folders: dict[str, Path]) -> dict[str, Path]:
    """Return the files of folders by their paths in a copy, where each folder has the name of its key."""
    found = ((name, folder, path) for name, folder in folders.items() for path in sorted(folder.rglob("*")))
    return {Path(name, path.relative_to(folder)).as_posix(): path for name, folder, path in found if path.is_file()}


def _fill_bucket(store: "BucketStore", output: OutputWriter, plan: Plan) -> None:
    store.remove(REPORT_FILE)  # it comes back last, and marks the copy as whole
    store.remove(report_page.FILE)
    _remove_converted(store)
    for result in ("adapter", "merged"):
        folder = output.store.get_folder(result) if plan.merge or result == "adapter" else None
        stale = set(store.sizes(result)).difference(path.name for path in (folder.iterdir() if folder else ()))
        store.remove(f"{result}/{RESULTS[result]}")
        _log_removal([f"{result}/{name}" for name in stale])
        for name in stale:
            store.remove(f"{result}/{name}")
        if folder:
            store.copy_folder(folder, result, RESULTS[result])
    for result in plan.formats:
        store.copy_folder(output.store.get_folder(result), result, RESULTS[result])
    if report := documents.read(output.store, REPORT_FILE, Report):
        store.write(report_page.FILE, page.render(report).encode())  # the output's own page may be older
    store.write(REPORT_FILE, output.store.read(REPORT_FILE) or b"")


def _remove_converted(store: "BucketStore") -> None:
    """Remove what an earlier job put in gguf/. People keep their own conversions there too."""
    if has_our_modelfile(store):
        # The Modelfile goes last, as it says whose they are.
        _log_removal(names := [f"gguf/{GGUF_FILE}", f"gguf/{RESULTS['gguf']}"])
        for name in names:
            store.remove(name)


def _needed_places(plan: Plan) -> Iterator[tuple[str, Place]]:
    """Yield each place that the job reads, after the field that names it."""
    for own in filter(None, (plan.output, *(source for source, _ in plan.sources()), plan.model_source)):
        yield f"{own.field}.uri", own
    if start := plan.adapter:
        yield "model.adapter", start
        # It may name the folder that adapter/ lies in.
        yield "model.adapter", start.model_copy(update={"path": f"{start.path.rstrip('/')}/adapter"})


def _commit(place: Place, added: dict[str, Path]) -> None:
    """Replace the branch's files in one commit. `upload_folder` may make several, and show a mixture between them."""
    hub, repository = _repository(place)
    with _translating_errors(place):
        before = hub.model_info(repository, revision=place.revision)
        names = (file.rfilename for file in before.siblings or ())
        _log_removal(stale := [name for name in names if name not in added and not _KEPT_ON_THE_HUB.fullmatch(name)])
        hub.create_commit(
            repository,
            [*map(CommitOperationDelete, stale), *(CommitOperationAdd(name, path) for name, path in added.items())],
            commit_message="Publish a result of qlorajob",
            revision=place.revision,
            parent_commit=before.sha,
        )


def _repository(place: Place) -> tuple[HfApi, str]:
    """Create the repository and the branch if need be. Both calls pass a token that may only read, if they exist."""
    hub = HfApi(token=credentials.token(place))
    with _translating_errors(place):
        repository = hub.create_repo(place.name, private=place.private, exist_ok=True).repo_id
        try:
            hub.auth_check(repository, write=True)
        except errors.HfHubHTTPError as error:
            if error.response.status_code != 404 or isinstance(error, errors.RepositoryNotFoundError):
                raise
            print(f"qlorajob: the hub's server cannot say whether the token may write to {place}")
        if place.revision:
            hub.create_branch(repository, branch=place.revision, exist_ok=True)
    return hub, repository


@contextlib.contextmanager
def _translating_errors(place: Place) -> Iterator[None]:
    try:
        yield
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status == 412:
            raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"someone pushed to {place} during the upload") from None
        if status in (401, 403) or isinstance(error, errors.RepositoryNotFoundError):
            answer = f"the hub answers {status}: {error.server_message or error.response.reason_phrase}"
            advice = f"check that spec.{place.field}.tokenSecret, or else the model's token, may write there"
            raise Diagnosed(Reason.PERMISSION_DENIED, f"cannot write to {place} ({answer}); {advice}") from None
        raise


def _bucket(place: Place, scratch: Path) -> "BucketStore":
    """Open a target, unless it is a training's output. That may be this job's own, as a mount of the same bucket."""
    from qlorajob_trainer.storage.bucket import BucketStore

    store = BucketStore(place, scratch)
    if store.size_of("training.json"):
        problem = f"{place} is a training's own output, whose results a copy would replace"
        raise Diagnosed(Reason.OUTPUT_CONFLICT, f"spec.{place.field}.uri: {problem}")
    return store


def _path_in(place: Place, other: Place, below: str = "") -> PurePosixPath | None:
    """Return the path of `other` below a folder of `place`, or None if it is elsewhere."""
    buckets = [
        (each.scheme, each.name, each.s3.endpoint, each.gcs.endpoint, each.azure.endpoint, each.azure.account)
        for each in (place, other)
    ]
    folder, path = PurePosixPath(place.path.strip("/"), below), PurePosixPath(other.path.strip("/"))
    return path.relative_to(folder) if buckets[0] == buckets[1] and path.is_relative_to(folder) else None


def _refuse_unless(is_fine: bool, place: Place, problem: str) -> None:
    if not is_fine:
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.{place.field}.uri: {place} {problem}; publish to another place")


def _log_removal(names: list[str]) -> None:
    if names:
        print(f"qlorajob: removing {len(names):,} files of an earlier result, such as {min(names)}")
