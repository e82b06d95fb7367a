"""`qlorajob sweep` prints one job for each combination of some fields' values."""

from collections.abc import Sequence
from typing import Any

from qlorajob.api import manifest
from qlorajob.cli import manifests
from qlorajob.cli.errors import UsageError


def main(manifest_file: str, settings: Sequence[str], job: str | None) -> int:
    grid: dict[str, list[Any]] = {}
    for path, values in map(_setting, settings):
        if grid.setdefault(path, values) is not values:
            raise UsageError(f"--set names {path} twice: give all its values in one flag")
    print(manifests.manifest_in(manifest_file).sweep(grid, job=job).to_yaml(), end="")
    return 0


def _setting(flag: str) -> tuple[str, list[Any]]:
    """Read FIELD=A,B. The values are those of a YAML list, so each may be quoted, or be a list itself."""
    path, equals, values = flag.partition("=")
    try:
        (read,) = manifest.parse(f"values: [{values}]")
    except ValueError:
        read = {}
    if not equals or list(read) != ["values"]:
        raise UsageError(f"--set takes FIELD=A,B with values as in YAML, and not {flag!r}; put text in quotes")
    return path.strip(), read["values"]
