"""Finds the folders that stand in for a job's claims and ConfigMaps on this machine."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from qlorajob.cli import manifests
from qlorajob.cli.errors import UsageError
from qlorajob.cli.job_file import JobFile


@contextlib.contextmanager
def jobs_with_volumes(manifest_file: str, volume_flags: Sequence[str]) -> Iterator[tuple[JobFile, dict[str, Path]]]:
    """Yield the file's jobs and their volumes' folders, by name. The folders of ConfigMaps are temporary."""
    objects = manifests.objects_in(manifest_file)
    jobs = JobFile(manifests.jobs_among(objects, manifest_file))
    with tempfile.TemporaryDirectory(prefix="qlorajob-config-") as scratch:
        yield jobs, _config_maps(objects, Path(scratch)) | dict(map(_volume, volume_flags))


def _volume(argument: str) -> tuple[str, Path]:
    name, _, folder = argument.partition("=")
    if not name or not folder:
        raise UsageError(f"--volume takes NAME=DIR, not {argument}")
    path = Path(folder).expanduser().absolute()
    if not path.is_dir():
        raise UsageError(f"--volume {name}: {folder} is not a folder")
    return name, path


def _config_maps(objects: list[dict[str, Any]], scratch: Path) -> dict[str, Path]:
    """Write each ConfigMap in the manifest to a folder, so that it is a volume as it would be in a cluster."""
    volumes = {}
    for number, item in enumerate(item for item in objects if item.get("kind") == "ConfigMap"):
        folder = scratch / str(number)
        folder.mkdir()
        try:
            volumes[item["metadata"]["name"]] = folder
            for key, content in item.get("data", {}).items():
                (folder / Path(key).name).write_text(content, encoding="utf-8")
        except (KeyError, TypeError, AttributeError, OSError) as error:
            raise UsageError("a ConfigMap needs metadata.name, and data that maps file names to text") from error
    return volumes
