"""The supervisor's records: one line of JSON each, in among the job's own output. docs/architecture.md lists them."""

from __future__ import annotations

import json
from typing import Any, Dict

Record = Dict[str, Any]

VERSION = 1
# The record separator of RFC 7464. The supervisor strips it from the job's output, so printing cannot forge a record.
MARK = "\x1e"


def new(kind: str, **fields: Any) -> Record:
    return {"qlorajob": VERSION, "kind": kind, **fields}


def encode(record: Record) -> bytes:
    return f"{MARK}{json.dumps(record, separators=(',', ':'))}\n".encode()


def fit(records: list[Record], limit: int) -> bytes:
    """As many of `records` as fit in `limit` bytes, earlier ones first. One that quotes lines may lose its first."""
    content = b""
    for record in records:
        while len(content) + len(encode(record)) > limit and len(record.get("lines", ())) > 1:
            record = {**record, "lines": record["lines"][1:]}
        if len(content) + len(encode(record)) <= limit:
            content += encode(record)
    return content
