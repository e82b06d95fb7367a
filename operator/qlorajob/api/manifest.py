"""Reads the Kubernetes objects in a manifest, and follows kubectl where PyYAML would read it differently."""

import re
from typing import Any

import yaml

from qlorajob.api import encoding
from qlorajob.api.names import KIND

MAX_MANIFEST_BYTES = 4 * 2**20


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


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), "-+.0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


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
        loaded = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ManifestError(f"is not valid YAML: {where}{error.problem}") from error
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
        raise ManifestError(f"holds no object of kind {KIND}")
    return jobs
