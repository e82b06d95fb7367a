"""Parses a config in YAML or JSON as the tools do, where the last of two equal keys wins."""

import collections
import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from qlorajob.diagnosis.redaction import clean

_MOST_VALUES, _DEEPEST = 100_000, 20
_FENCED = re.compile(r"^```[^\n]*\n(.*?)(?:^```|\Z)", re.MULTILINE | re.DOTALL)
_NAMES_A_MODEL = re.compile(r"""\b(base_model|model_name_or_path)["']? *:""")


class ConfigError(ValueError):
    """A config cannot be read. The message is written to follow the file's name."""


@dataclass
class Document:
    """A config's values, and the keys that it sets twice."""

    values: dict[str, Any] = field(default_factory=dict)
    repeated: list[str] = field(default_factory=list)

    def note_repeats(self, keys: list[str]) -> None:
        self.repeated += [key for key, count in collections.Counter(keys).items() if count > 1]


def parse(text: str) -> Document:
    """Read a config, or the one that a model card or an issue has in a Markdown fence."""
    blocks = _FENCED.findall(text)
    fenced = [block for block in blocks if _NAMES_A_MODEL.search(block)]
    if not fenced and text.startswith("```"):
        fenced = blocks[:1]
    if len(fenced) > 1:
        raise ConfigError(f"has {len(fenced)} configs in Markdown fences: save the one that you want by itself")
    document = Document()
    try:
        values = _load(fenced[0] if fenced else text, document)
    except yaml.MarkedYAMLError as error:
        skipped = text.count("\n", 0, text.index(fenced[0])) if fenced else 0
        line = f"line {error.problem_mark.line + skipped + 1}: " if error.problem_mark else ""
        advice = ". It has no-break spaces, as text from a web page often does" if "\xa0" in text else ""
        raise ConfigError(f"is not valid YAML or JSON: {line}{clean(str(error.problem), 200)}{advice}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"is not valid YAML or JSON: {clean(str(error), 200)}") from error
    if not isinstance(values, dict):
        raise ConfigError("holds no settings")
    document.values = _as_json(values, iter(range(_MOST_VALUES)), 0)
    return document


def _load(text: str, document: Document) -> Any:
    def json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        document.note_repeats([key for key, _ in pairs])
        return dict(pairs)

    with contextlib.suppress(json.JSONDecodeError):
        return json.loads(text, object_pairs_hook=json_object)
    document.repeated.clear()

    class RepeatsLoader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            document.note_repeats([key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
            return node

    loaded = [each for each in yaml.load_all(text, RepeatsLoader) if each is not None]
    if len(loaded) > 1:
        raise ValueError(f"it has {len(loaded)} documents, and a config is one")
    return loaded[0] if loaded else None


def _as_json(value: Any, allowance: Iterator[int], depth: int) -> Any:
    """Copy a value with text for keys and dates. Aliases can make a small file endless, so the copy has limits."""
    if depth > _DEEPEST or next(allowance, None) is None:
        raise ConfigError(f"has more than {_MOST_VALUES:,} values, or nests them more than {_DEEPEST} deep")
    if isinstance(value, dict):
        return {str(key): _as_json(item, allowance, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, allowance, depth + 1) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)
