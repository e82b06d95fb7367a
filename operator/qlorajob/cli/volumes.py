"""Reads the flags that name a folder for a claim or a ConfigMap."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from qlorajob.cli import manifests
from qlorajob.cli.errors import UsageError
from qlorajob.cli.job_file import JobFile
from qlorajob.client import volumes


@contextlib.contextmanager
def jobs_with_volumes(manifest_file: str, volume_flags: Sequence[str]) -> Iterator[tuple[JobFile, dict[str, Path]]]:
    """Yield the file's jobs and their volumes' folders, by name. The folders of ConfigMaps are temporary."""
    objects = manifests.objects_in(manifest_file)
    jobs = JobFile(manifests.jobs_among(objects, manifest_file))
    with tempfile.TemporaryDirectory(prefix="qlorajob-config-") as scratch:
        yield jobs, volumes.of_config_maps(objects, Path(scratch)) | folders(volume_flags)


def folders(volume_flags: Sequence[str]) -> dict[str, Path]:
    """Return the folders that `--volume` names."""
    return volumes.folders(dict(map(_volume, volume_flags)))


def _volume(argument: str) -> tuple[str, str]:
    name, _, folder = argument.partition("=")
    if not name or not folder:
        raise UsageError(f"--volume takes NAME=DIR, not {argument}")
    return name, folder
