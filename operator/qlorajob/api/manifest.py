"""Reads and writes the Kubernetes objects in a manifest, and follows kubectl where PyYAML would differ."""

import collections
import contextlib
import json
import re
from collections.abc import Iterable
from typing import Any

import yaml

from qlorajob.api import encoding
from qlorajob.api.names import KIND

MAX_MANIFEST_BYTES = 4 * 2**20
# PyYAML's own errors for these name only their effect, and often on a later line.
_COMMON_MISTAKES = {
    r"^ *\t": "is indented with a tab: use spaces",
    r"^[ -]*(\w+:)? *\xa0": "has a no-break space, as text copied from a web page often does: use a plain space",
    r"^```": "is a Markdown fence: remove it",
    r"^\s*//": "is a // comment, which neither YAML nor JSON has: remove it",
}


class ManifestError(ValueError):
    """A manifest cannot be read. The message is written to follow the file's name."""


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses duplicate keys, reads 2e-4 as a number and leaves dates as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        # A key with no value is the same as no key.
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}

    def construct_number(self, node: yaml.ScalarNode) -> float:
        return _number(self.construct_yaml_float(node))


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), "-+.0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that uses no anchors and quotes any text that kubectl would read as another type."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML would leave 1e5, 0o7 and y bare, and kubectl would read them as numbers and a boolean.
        ambiguous = data.lower() in ("y", "n") or data[:1] in tuple("+-.0123456789")
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, style="|" if "\n" in data else "'" if ambiguous else None
        )


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(objects: Iterable[dict[str, Any]]) -> str:
    """Return the objects as YAML documents."""
    return yaml.dump_all(objects, None, _Dumper, sort_keys=False, width=120)


def documents(content: bytes) -> list[dict[str, Any]]:
    """Return the objects in a YAML or JSON file, whatever its encoding."""
    if len(content) > MAX_MANIFEST_BYTES:
        raise ManifestError(f"is larger than {MAX_MANIFEST_BYTES // 2**20} MiB")
    try:
        text = encoding.decode(content).text
    except ValueError as error:
        raise ManifestError(str(error)) from error
    return parse(text)


def parse(text: str) -> list[dict[str, Any]]:
    """Return the objects in YAML or JSON text. A List is replaced by its items."""
    try:
        loaded = [document for document in _load(text) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise ManifestError(f"is not valid YAML: {_described(error, text)}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        problem = f"line {line}: the control character U+{error.character:04X} is not allowed"
        raise ManifestError(f"is not valid YAML: {problem}") from error
    except (ValueError, RecursionError) as error:
        raise ManifestError(f"is not valid YAML: {error}") from error
    objects = []
    for document in loaded:
        items = document.get("items") if isinstance(document, dict) and document.get("kind") == "List" else [document]
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ManifestError("does not hold Kubernetes objects")
        objects += items
    return objects


def jobs_among(objects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the QLoraJobs. A kind in the wrong letter case counts, so that validation can name the mistake."""
    jobs = [item for item in objects if str(item.get("kind")).lower() == KIND.lower()]
    if not jobs:
        kinds = dict.fromkeys(ascii(item["kind"]) for item in objects if isinstance(item.get("kind"), str))
        found = f", only {', '.join(kinds)}" if kinds else "" if objects else ": it is empty"
        raise ManifestError(f"holds no object of kind {KIND}{found}")
    return jobs


def _load(text: str) -> list[Any]:
    # YAML cannot read all JSON: it refuses tabs, and splits an emoji that is written as two escapes.
    with contextlib.suppress(json.JSONDecodeError):
        return [json.loads(text, object_pairs_hook=_json_object, parse_float=lambda digits: _number(float(digits)))]
    return list(yaml.load_all(text, _Loader))


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in collections.Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is set twice")
    return {key: value for key, value in pairs if value is not None}


def _number(value: float) -> float:
    """Make 2.0 and 1e3 whole numbers, as kubectl does."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _described(error: yaml.MarkedYAMLError, text: str) -> str:
    """Describe a syntax error, and name a common mistake on its line or the two before."""
    if error.problem_mark is None:
        return str(error.problem)
    last = error.problem_mark.line + 1
    words = f"line {last}: {error.problem}"
    for number, line in list(enumerate(text.splitlines(), 1))[max(0, last - 3) : last]:
        for pattern, advice in _COMMON_MISTAKES.items():
            if re.match(pattern, line):
                return f"{words} (line {number} {advice})"
    return words
