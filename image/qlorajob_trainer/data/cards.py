"""Reads the `configs` in a dataset's card, which say what files make up each split and how they are read."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import decoding
from qlorajob_trainer.data.rows import CHOOSE_YOURSELF, invalid, listed

README = "README.md"
FILES = (README, ".huggingface.yaml")
"""The files that make up a card. The keys of the second overrule those of the first."""

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*$", re.DOTALL | re.MULTILINE)
_CONFIGS_KEY = re.compile(r"^\s*configs\s*:", re.MULTILINE)
_MOST_LISTED = 40


@dataclass(frozen=True)
class CardConfig:
    name: str
    folder: str
    """Where its patterns start, which is `data_dir`."""
    patterns: dict[str, list[str]] | None
    """The patterns of each split's files, or None if the files' names decide."""
    options: dict[str, Any]
    """The other keys, which are options for reading the files."""


def metadata_in(path: Path, name: str, place: str) -> dict[str, Any]:
    """Parse one of `FILES`. A README may be any text, so damage is an error only where there are configs."""
    with path.open("rb") as file:
        text = decoding.open_text(file, name, None, []).read().lstrip("\ufeff")
    if name == README:
        if not (header := _HEADER.match(text)):
            if text.lstrip().startswith("---") and _CONFIGS_KEY.search(text):
                raise _unusable(place, f"the header of {name} is not between two lines of ---")
            return {}
        text = "\n" + header[1]  # so that an error has the file's line
    try:
        metadata = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        if _CONFIGS_KEY.search(text):
            mark = getattr(error, "problem_mark", None)
            problem = f"is not valid YAML ({getattr(error, 'problem', error)})"
            raise _unusable(place, f"{name} {f'line {mark.line + 1} ' if mark else ''}{problem}") from None
        return {}
    return metadata if isinstance(metadata, dict) else {}


def config_in(metadata: dict[str, Any], wanted: str | None, place: str) -> CardConfig | None:
    """Return the config that is wanted, or else the default one. Return None if the card has no configs."""
    if not (entries := metadata.get("configs")):
        if wanted not in (None, "default"):
            raise invalid(f"{place} has no {README} with configs, so it has no config {wanted} (spec.dataset.config)")
        return None
    if not isinstance(entries, list) or not all(isinstance(each, dict) and "config_name" in each for each in entries):
        raise _unusable(place, "configs must be a list whose entries each have a config_name")
    configs = {str(each["config_name"]): each for each in entries}
    choices = listed(configs, _MOST_LISTED)
    if not (name := wanted or _default(configs, metadata.get("dataset_info"))):
        raise invalid(f"{place} has several configs and no one default: set spec.dataset.config to one of {choices}")
    if name not in configs:
        raise invalid(f"{place} has no config {name} (spec.dataset.config), only {choices}")
    options = {key: value for key, value in configs[name].items() if key != "config_name" and value is not None}
    folder, files = str(options.pop("data_dir", "")), options.pop("data_files", None)
    if (patterns := None if files is None else _by_split(files)) == {}:
        forms = "a pattern, a list of patterns, or a list with one split and its path in each entry"
        raise _unusable(place, f"the data_files of the config {name} must be {forms}")
    if "header" in configs[name]:  # the one option for which null is not the default
        options["header"] = configs[name]["header"]
    return CardConfig(name, folder, patterns, options)


def _default(configs: dict[str, dict[str, Any]], infos: Any) -> str | None:
    marked = [name for name, each in configs.items() if len(configs) == 1 or name == "default" or each.get("default")]
    infos = infos if isinstance(infos, list) else [infos]
    if not marked and len(infos) == 1 and isinstance(infos[0], dict):  # the only config that the card describes
        marked = [name for name in configs if name == str(infos[0].get("config_name"))]
    return marked[0] if len(marked) == 1 else None


def _by_split(files: Any) -> dict[str, list[str]]:
    """Return the patterns of each split, or nothing if `files` has none of the forms that the hub takes."""
    if patterns := _texts(files):
        return {"train": patterns}
    if not isinstance(files, list) or not all(
        isinstance(each, dict) and set(each) == {"split", "path"} for each in files
    ):
        return {}
    found = {str(each["split"]): _texts(each["path"]) for each in files}
    return found if len(found) == len(files) and all(found.values()) else {}


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return values if all(isinstance(each, str) for each in values) else []


def _unusable(place: str, problem: str) -> Diagnosed:
    return invalid(f"the card of {place} cannot be used: {problem}. Mend it, or else {CHOOSE_YOURSELF}")
