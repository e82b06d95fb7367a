"""Fills in for a job's starting point, which `plan` and `data` need before the job that writes it has run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qlorajob.api.locations import BUCKET_SECTIONS
from qlorajob.api.spec import Lora, Spec
from qlorajob.client import model_config
from qlorajob.client.errors import ClientError
from qlorajob.local import machine
from qlorajob.planning.chains import ADAPTER, MODEL
from qlorajob.planning.job_set import JobSet
from qlorajob.sizing.shape import ModelShape

_CONFIG = "adapter_config.json"
_PEFT_NAMES = {"rank": "r", "modules_to_save": "modules_to_save", "dora": "use_dora"}


def with_existing_model(jobs: JobSet, index: int, volumes: Mapping[str, Path]) -> tuple[Spec, list[str]]:
    """Return a job's spec with a note. A merged model that is yet to be written gives way to its own base model."""
    spec, writer = jobs.validated(index).spec, jobs.writer(index, MODEL)
    if writer is None or spec.model is None or _has_file(spec, MODEL, volumes, "config.json"):
        return spec, []
    earlier, _ = with_existing_model(jobs, writer, volumes)
    if earlier.model is None:
        return spec, []
    section = BUCKET_SECTIONS.get(earlier.uris()[MODEL].scheme)
    place = {name: getattr(earlier.model, name) for name in ("uri", section) if name}
    note = f"The job {jobs.name(writer)} is yet to write {spec.model.uri}, so {earlier.model.uri} stands in for it."
    return _with_model(spec, **place), [note]


def without_missing_adapter(
    jobs: JobSet, index: int, spec: Spec, volumes: Mapping[str, Path]
) -> tuple[Spec, list[str]]:
    """Return the spec without a starting adapter that does not exist yet, with a note if there is one."""
    if not (spec.model and spec.model.adapter):
        return spec, []
    writer, folder = jobs.writer(index, ADAPTER), _folder(spec, ADAPTER, volumes)
    if writer is not None and not _has_file(spec, ADAPTER, volumes, _CONFIG, f"adapter/{_CONFIG}"):
        why = f"The job {jobs.name(writer)} is to write the starting adapter {spec.model.adapter}"
    elif folder and not folder.exists():
        why = f"The starting adapter {spec.model.adapter} does not exist yet"
    else:
        return spec, []
    return _with_model(spec, adapter=None), [f"{why}, so it is left out, with any tokens or template that it brings."]


def with_adapters_shape(
    jobs: JobSet, index: int, spec: Spec, shape: ModelShape, volumes: Mapping[str, Path]
) -> tuple[Spec, list[str]]:
    """Return the spec with the starting adapter's shape wherever `lora` has its defaults, with a note that says so."""
    if not (spec.model and spec.model.adapter):
        return spec, []
    writer = jobs.writer(index, ADAPTER)
    earlier = None if writer is None else jobs.validated(writer).spec
    if writer is not None and earlier and not earlier.script:
        found = with_adapters_shape(jobs, writer, earlier, shape, volumes)[0].lora
        origin = f"the job {jobs.name(writer)}, which writes it"
    else:
        try:
            found, origin = _lora_in(_adapter_config(spec, volumes), shape), f"its {_CONFIG}"
        except (ClientError, machine.CannotRunHere) as error:
            return spec, [f"The estimate goes by spec.lora, as the starting adapter's shape is unknown: {error}."]
    unset = (name for name in (*_PEFT_NAMES, "target_modules") if getattr(spec.lora, name) == getattr(Lora(), name))
    lora = spec.lora.model_copy(update={name: getattr(found, name) for name in unset})
    note = f"The starting adapter has {_described(found)}, according to {origin}."
    note += " The estimate uses that wherever spec.lora has its defaults."
    return spec.model_copy(update={"lora": lora}), [note]


def _adapter_config(spec: Spec, volumes: Mapping[str, Path]) -> dict[str, Any]:
    uri, location = spec.uris()[ADAPTER], machine.locations(spec, volumes, [ADAPTER])[ADAPTER]
    if uri.is_bucket:
        raise ClientError("the estimate does not read buckets")
    is_an_output = not _has_file(spec, ADAPTER, volumes, _CONFIG) and _has_file(spec, ADAPTER, volumes, "adapter")
    return model_config.read(uri, f"{location}/adapter" if is_an_output else location, _CONFIG)


def _lora_in(config: Mapping[str, Any], shape: ModelShape) -> Lora:
    """Translate PEFT's config. Targets that name no projection, such as a regular expression, count as all of them."""
    try:
        lora = Lora.model_validate({ours: config[theirs] for ours, theirs in _PEFT_NAMES.items() if config.get(theirs)})
    except ValidationError as error:
        first = error.errors()[0]
        raise ClientError(f"its {_CONFIG} has an unusable value, {first['input']!r}: {first['msg']}") from error
    if "r" not in config:
        raise ClientError(f"its {_CONFIG} is not that of a LoRA adapter")
    modules, experts = (config.get(key) for key in ("target_modules", "target_parameters"))
    targets = {_leaf(name) for name in modules} if isinstance(modules, list) else set()
    targets |= {f"experts.{_leaf(name)}" for name in experts} if isinstance(experts, list) else set()
    listed = lora.model_copy(update={"target_modules": sorted(targets)})
    return listed if isinstance(modules, list | None) and shape.weights.adapted(listed) else lora


def _leaf(name: object) -> str:
    return str(name).removesuffix(".weight").rpartition(".")[2]


def _described(lora: Lora) -> str:
    return f"rank {lora.rank} on {', '.join(lora.target_modules)}"


def _folder(spec: Spec, field: str, volumes: Mapping[str, Path]) -> Path | None:
    """Return the folder that a field names, if it is on this machine."""
    uri = spec.uris()[field]
    is_here = uri.scheme == "file" or (uri.is_volume and uri.name in volumes)
    return Path(machine.locations(spec, volumes, [])[field]) if is_here else None


def _has_file(spec: Spec, field: str, volumes: Mapping[str, Path], *names: str) -> bool:
    folder = _folder(spec, field, volumes)
    return folder is not None and any((folder / name).exists() for name in names)


def _with_model(spec: Spec, **changes: Any) -> Spec:
    assert spec.model
    return spec.model_copy(update={"model": spec.model.model_copy(update=changes)})
