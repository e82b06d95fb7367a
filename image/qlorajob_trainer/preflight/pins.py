"""Keeps an output on the commits that its model and its dataset had on the hub when the training began."""

import contextlib
import functools
import re
from collections.abc import Callable

from huggingface_hub import errors
from huggingface_hub.utils import httpx

from qlorajob.api.base import Model
from qlorajob.api.plan import Place, Plan
from qlorajob_trainer.data import sources
from qlorajob_trainer.models import base_model
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.documents import TrainingIdentity
from qlorajob_trainer.storage.output import REPORT_FILE, RESULTS, OutputWriter
from qlorajob_trainer.storage.store import Store

FILE = "commits.json"
_DEFAULT_REVISION = "main"


class Pin(Model):
    repository: str
    revision: str
    """The branch, tag or commit that the spec named."""
    commit: str


class Pins(Model):
    """`commits.json`, which only an output with a model or a dataset on the hub has."""

    job: str = ""
    """The uid of the job that wrote it."""
    model: Pin | None = None
    dataset: Pin | None = None

    def source_of(self, plan: Plan) -> Place:
        """Return the dataset's place at its pinned commit."""
        return plan.source.model_copy(update={"revision": self.dataset.commit}) if self.dataset else plan.source


def settle(plan: Plan, store: Store, warnings: list[str]) -> Pins:
    """Choose this attempt's commits. A pin holds for as long as the spec names the same repository and revision."""
    earlier, model, dataset = _earlier(plan, store), None, None
    if not plan.model_is_folder:
        find = functools.partial(_model_commit, plan)
        revision = plan.model_revision or _DEFAULT_REVISION
        commit = _kept(earlier.model, plan.model, revision, find, warnings) or base_model.resolve_commit(plan)
        model = Pin(repository=plan.model, revision=revision, commit=commit or "")
    if (place := plan.source).scheme == "hf":
        find = functools.partial(sources.commit_of, place)
        revision = place.revision or _DEFAULT_REVISION
        if commit := _kept(earlier.dataset, place.name, revision, find, warnings) or find(revision):
            dataset = Pin(repository=place.name, revision=revision, commit=commit)
    return Pins(job=plan.owner.uid, model=model, dataset=dataset)


def record(pins: Pins, output: OutputWriter) -> None:
    if pins.model or pins.dataset:
        output.commit_file(FILE, documents.encode(pins))
    elif FILE in output.store.children(""):
        output.store.remove(FILE)


def _earlier(plan: Plan, store: Store) -> Pins:
    """Return the pins that bind this job. Those of another job that saved nothing do not, as a push may mend it."""
    if plan.model_is_folder and plan.source.scheme != "hf":
        return Pins()
    has_results = bool({*RESULTS, "checkpoints", REPORT_FILE} & set(store.children("")))
    if pins := documents.read(store, FILE, Pins):
        return pins if has_results or pins.job == plan.owner.uid else Pins()
    # An older trainer noted only the model's commit, and not the revision that it stood for.
    begun = documents.read(store, "training.json", TrainingIdentity) if has_results else None
    commit = str(begun.fingerprint.get("model")) if begun and not plan.model_revision else ""
    is_commit = re.fullmatch("[0-9a-f]{40}", commit)
    return Pins(model=Pin(repository=plan.model, revision=_DEFAULT_REVISION, commit=commit) if is_commit else None)


def _kept(
    pin: Pin | None, repository: str, revision: str, find: Callable[[str], str | None], warnings: list[str]
) -> str | None:
    """Return the pinned commit, unless it is another revision's or is gone. Then the output's fingerprint decides."""
    if not pin or (pin.repository, pin.revision) != (repository, revision) or not find(pin.commit):
        return None
    with contextlib.suppress(OSError, httpx.HTTPError):  # a cached model needs no hub
        if (newest := find(revision)) not in (None, pin.commit):
            moved = (
                f"{repository}@{revision} has moved on to the commit {newest}, and the training stays on {pin.commit}"
            )
            warnings.append(f"{moved}, which it began with. To use the new one, train into a new output.")
    return pin.commit


def _model_commit(plan: Plan, revision: str) -> str | None:
    try:
        return base_model.resolve_commit(plan.model_copy(update={"model_revision": revision}))
    except OSError as error:
        if isinstance(error.__cause__, errors.RevisionNotFoundError):
            return None
        raise
