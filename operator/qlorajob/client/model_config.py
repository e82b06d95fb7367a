"""Reads the config of a model or an adapter from a folder or from the Hugging Face Hub."""

import json
import tempfile
from pathlib import Path
from typing import Any

from qlorajob.api.uri import Uri
from qlorajob.client.errors import ClientError
from qlorajob.client.files import read_text


def read(uri: Uri, location: str, name: str = "config.json") -> dict[str, Any]:
    """Return the JSON file `name` at `location`, which is a repository on the hub or a folder."""
    if uri.is_bucket:
        advice = "copy its config.json to a folder, and name that in spec.model.uri as file:///PATH"
        raise ClientError(f"the estimate does not read a model in a bucket: {advice}")
    try:
        # Not the hub's cache, so that the command also works where the home folder is read-only.
        with tempfile.TemporaryDirectory(prefix="qlorajob-hub-") as scratch:
            file = _download(location, name, uri.revision, scratch) if uri.scheme == "hf" else Path(location, name)
            return dict(json.loads(read_text(file)))
    except (TypeError, ValueError) as error:
        raise ClientError(f"cannot read the {name} of {location}: {error}") from error


def _download(repository: str, name: str, revision: str | None, folder: str) -> Path:
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils import httpx

    try:
        # Without force_download, the library waits half a minute for a hub that cannot be reached.
        return Path(hf_hub_download(repository, name, revision=revision, cache_dir=folder, force_download=True))
    except (OSError, ValueError, httpx.HTTPError) as error:
        # A failed request can arrive wrapped in an error about force_download.
        cause = (error.__cause__ if type(error) is ValueError else None) or error
        denied = isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (401, 403)
        words = " ".join(str(cause).split()) + (" (a gated model needs HF_TOKEN)" if denied else "")
        raise ClientError(f"cannot read the {name} of {repository}: {words}") from error
