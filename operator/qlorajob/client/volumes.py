"""Finds the folders that stand in for a job's claims and ConfigMaps on this machine."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from qlorajob.client.errors import ClientError

Volumes = Mapping[str, str | os.PathLike[str]]
"""Folders on this machine, by the name of the claim or the ConfigMap that each stands in for."""


def folders(volumes: Volumes | None) -> dict[str, Path]:
    """Return the folders as absolute paths, once it is certain that they exist."""
    found = {name: Path(folder).expanduser().absolute() for name, folder in (volumes or {}).items()}
    for name, folder in found.items():
        if not folder.is_dir():
            raise ClientError(f"the volume {name}: {folder} is not a folder")
    return found


def of_config_maps(objects: Iterable[dict[str, Any]], scratch: Path) -> dict[str, Path]:
    """Write each ConfigMap among the objects to a folder, so that it is a volume as it would be in a cluster."""
    volumes = {}
    for item in (item for item in objects if item.get("kind") == "ConfigMap"):
        try:
            volumes[item["metadata"]["name"]] = folder = Path(tempfile.mkdtemp(dir=scratch))
            for key, content in item.get("data", {}).items():
                (folder / Path(key).name).write_text(content, encoding="utf-8")
        except (KeyError, TypeError, AttributeError, OSError) as error:
            raise ClientError("a ConfigMap needs metadata.name, and data that maps file names to text") from error
    return volumes
