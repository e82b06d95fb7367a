"""The small JSON files of an output, each with its format's version."""

import json
from typing import Any

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.store import Store

FORMAT_VERSION = 1

Document = dict[str, Any]


def encode(document: Document) -> bytes:
    return (json.dumps({"version": FORMAT_VERSION, **document}, indent=2, allow_nan=False) + "\n").encode()


def read(store: Store, key: str) -> Document | None:
    """None if it is missing or damaged."""
    try:
        document = json.loads(store.read(key) or b"")
    except ValueError:
        return None
    if not isinstance(document, dict):
        return None
    if (version := document.get("version")) != FORMAT_VERSION:
        message = f"the output's {key} has format version {version}, and this trainer reads {FORMAT_VERSION}"
        raise Diagnosed(Reason.OUTPUT_CONFLICT, message)
    return document
