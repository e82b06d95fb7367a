"""Carries LLaMA-Factory's datasets, which a config names and `dataset_info.json` describes."""

import posixpath

from qlorajob.importing import config_text, places, sources
from qlorajob.importing.draft import Draft
from qlorajob.importing.llama_factory import row_formats
from qlorajob.importing.section import Section, as_number
from qlorajob.importing.sources import Source

_INFO = "dataset_info.json"
_ELSEWHERE = ("ms_hub_url", "om_hub_url", "script_url")
_PLACE = ("hf_hub_url", "cloud_file_name", "file_name", *_ELSEWHERE, "subset", "split", "folder", "num_samples")


def carry(config: Section, draft: Draft, stage: str) -> None:
    folder = (config.text("dataset_dir") or "data").strip()
    names = {key: list(dict.fromkeys(config.names(key))) for key in ("dataset", "eval_dataset")}
    info = _info(config, draft, folder, names["dataset"] + names["eval_dataset"])
    found: dict[str, list[Source]] = {key: [] for key in names}
    for key, listed in names.items():
        is_overruled = key == "dataset" and bool(draft.overrides.dataset)
        for name in listed:
            if isinstance(values := (info or {}).get(name), dict):
                entry = config.adopt(f"{_INFO}[{name}]", values, "dataset_info.")
                place = _place(entry, draft, folder) if not is_overruled else {}
                found[key].append(place | row_formats.rows(entry, config, draft, stage))
                if is_overruled:
                    entry.leave(*_PLACE, why=sources.OVERRULED)
            elif not draft.overrides.dataset:
                config.refuse(key, _why_missing(name, folder, info is not None))
            elif not is_overruled:
                config.changes(key, f"No {_INFO} says where {name} is, so it is not evaluated. Set dataset.eval.")
    if draft.overrides.dataset:
        config.leave("dataset", "mix_strategy", "interleave_probs", why=sources.OVERRULED)
    else:
        _weigh(config, found["dataset"])
    sources.carry(config, "dataset", found["dataset"], draft)
    sources.carry_held_out(config, draft, "eval_dataset", found["eval_dataset"], "val_size")


def needs_more(draft: Draft) -> bool:
    """Say whether any source has tools or images."""
    ignored = [draft.get("dataset.ignore"), *(source.get("ignore") for source in draft.get("dataset.mix") or ())]
    return any(names is not None and not {"tools", "images"} <= set(names) for names in ignored)


def _info(config: Section, draft: Draft, folder: str, names: list[str]) -> dict[str, object] | None:
    if folder == "ONLINE":
        return {name: {"hf_hub_url": name} for name in names}
    found = draft.files.read(posixpath.join(folder.replace("\\", "/"), _INFO)) if names else None
    if found is None:
        return None
    try:
        document = config_text.parse(found[1])
    except config_text.ConfigError as error:
        config.refuse("dataset_dir", f"{found[0]} {error}.")
        return None
    draft.ledger.check(f"The datasets are as {found[0]} describes them.")
    return document.values


def _why_missing(name: str, folder: str, has_info: bool) -> str:
    if has_info:
        return f"{_INFO} does not describe {name}."
    return (
        f"{_INFO}, which says where the datasets are, is neither in {folder} nor beside the config. "
        "Put it there, or name the data with --dataset."
    )


def _place(entry: Section, draft: Draft, folder: str) -> Source:
    if name := entry.text("hf_hub_url"):
        entry.leave(*_ELSEWHERE, "cloud_file_name", "file_name", why="hf_hub_url overrules it.")
        split = entry.text("split") or "train"
        if "[" in split:
            entry.changes("split", sources.ALL_ROWS)
        place = {
            "uri": places.of_hub_dataset(name, folder=entry.text("folder")),
            "config": entry.text("subset"),
            "split": None if (split := split.partition("[")[0]) == "train" else split,
        }
        return {field: value for field, value in place.items() if value}
    entry.leave("subset", "split", "folder", why="LLaMA-Factory reads it only for a dataset on a hub.")
    if entry.has(key := entry.spelling(*_ELSEWHERE)):
        entry.refuse(key, "A job reads no other hub and runs no script. Download the rows, and give --dataset.")
        return {}
    key, path = entry.spelling("cloud_file_name", "file_name"), entry.text("cloud_file_name", "file_name")
    if not path:
        entry.refuse("file_name", "The dataset has no place.")
        return {}
    if key == "file_name":
        root = places.of_hub_dataset(folder.removeprefix("REMOTE:")) if folder.startswith("REMOTE:") else folder
        path = posixpath.join(root, path)
    # LLaMA-Factory reads all of a folder's files, also those that are named for testing.
    return {"uri": places.of_path(entry, key, path, draft)} | ({} if places.is_data_file(path) else {"files": ["*"]})


def _weigh(config: Section, mixture: list[Source]) -> None:
    if config.word("mix_strategy") in (None, "concat") or len(mixture) < 2:
        config.leave("interleave_probs", why="No datasets are interleaved.")
        return
    try:
        weights = [as_number(share) for share in config.names("interleave_probs")] or [1] * len(mixture)
        for source, weight in zip(mixture, weights, strict=True):
            source["weight"] = weight
    except ValueError:
        config.refuse("interleave_probs", "The value must have one number for each dataset.")
    config.changes(
        "mix_strategy",
        "The shares are kept, but an epoch has as many examples as all datasets together, and does not end when one "
        "of them does. Set maxSteps for the same length.",
    )
