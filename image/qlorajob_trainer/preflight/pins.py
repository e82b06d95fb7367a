"""Keeps an output on the commits that its model, its adapter and its data had on the hub when the training began."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import errors, hf_hub_download
from huggingface_hub.utils import httpx

from qlorajob.api.base import Model
from qlorajob.api.plan import Place, Plan
from qlorajob_trainer.data import sources
from qlorajob_trainer.models import adapter_config, base_model
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.documents import TrainingIdentity
from qlorajob_trainer.storage.output import REPORT_FILE, RESULTS, OutputWriter
from qlorajob_trainer.storage.store import Store

FILE = "commits.json"
_DEFAULT_REVISION = "main"
_ADAPTER = "model.adapter"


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
    others: dict[str, Pin] = {}
    """The pins of the starting adapter and of the further sources, by their fields."""

    def applied(self, plan: Plan) -> Plan:
        """Return the plan with its sources and its adapter at their pinned commits."""
        pins = self.others | {"dataset": self.dataset}

        def pinned(field: str, place: Place) -> Place:
            return place.model_copy(update={"revision": pin.commit}) if (pin := pins.get(field)) else place

        source, *others = (pinned(place.field, place) for place, _ in plan.sources())
        adapter = plan.adapter and pinned(_ADAPTER, plan.adapter)
        return plan.model_copy(update={"source": source, "other_sources": others, "adapter": adapter})


def settle(plan: Plan, store: Store, warnings: list[str]) -> Pins:
    """Choose this attempt's commits. A pin holds for as long as the spec names the same repository and revision."""
    earlier, model = _earlier(plan, store), None
    if not plan.model_is_folder:
        find = functools.partial(_model_commit, plan)
        revision = plan.model_revision or _DEFAULT_REVISION
        commit = _kept(earlier.model, plan.model, revision, find, warnings) or base_model.resolve_commit(plan)
        model = Pin(repository=plan.model, revision=revision, commit=commit or "")
    pins, before = {}, earlier.others | {"dataset": earlier.dataset}
    for field, place in _on_the_hub(plan).items():
        find = functools.partial(_adapter_commit if field == _ADAPTER else sources.commit_of, place)
        revision = place.revision or _DEFAULT_REVISION
        if commit := _kept(before.get(field), place.name, revision, find, warnings) or find(revision):
            pins[field] = Pin(repository=place.name, revision=revision, commit=commit)
    return Pins(job=plan.owner.uid, model=model, dataset=pins.pop("dataset", None), others=pins)


def _on_the_hub(plan: Plan) -> dict[str, Place]:
    places = {place.field: place for place, _ in plan.sources()} | ({_ADAPTER: plan.adapter} if plan.adapter else {})
    return {field: place for field, place in places.items() if place.scheme == "hf"}


def record(pins: Pins, output: OutputWriter) -> None:
    if pins.model or pins.dataset or pins.others:
        output.commit_file(FILE, documents.encode(pins))
    elif FILE in output.store.children(""):
        output.store.remove(FILE)


def _earlier(plan: Plan, store: Store) -> Pins:
    """Return the pins that bind this job. Those of another job that saved nothing do not, as a push may mend it."""
    if plan.model_is_folder and not _on_the_hub(plan):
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


def _adapter_commit(place: Place, revision: str) -> str | None:
    """Return None for an adapter that is not there. Fetching it says why."""
    try:
        return Path(hf_hub_download(place.name, adapter_config.FILE, revision=revision)).parent.name
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.EntryNotFoundError):
        return None


def _model_commit(plan: Plan, revision: str) -> str | None:
    try:
        return base_model.resolve_commit(plan.model_copy(update={"model_revision": revision}))
    except OSError as error:
        if isinstance(error.__cause__, errors.RevisionNotFoundError):
            return None
        raise
