"""Reads the flight recorder that NCCL and gloo keep of a rank's collectives.

A collective on a GPU returns at once. The rank then spins a core at whichever line next needs the GPU, so neither its
stack nor its use of the CPU shows the wait, or which collective it waits for.
"""

from __future__ import annotations

import contextlib
import functools
import json
import sys
from typing import Any

from qlorajob_supervisor.protocol.records import Collective

_NCCL, _GLOO = "_dump_nccl_trace_json", "_dump_fr_trace_json"


def has_unfinished_collective() -> bool:
    """Return whether NCCL has a collective that this rank has started and that has not completed.

    gloo's counters cannot say, as its collectives may complete out of order. A rank that waits for gloo shows it.
    """
    with contextlib.suppress(KeyError, ValueError):
        groups = _dump(_NCCL, with_entries=False)["pg_status"].values()
        return any(int(each["last_enqueued_collective"]) > int(each["last_completed_collective"]) for each in groups)
    return False


def current_collective() -> Collective | None:
    """Return the collective of all ranks that this rank waits in, or else its last."""
    return _read_entries(repr([_dump(name, with_entries=False).get("pg_status") for name in (_NCCL, _GLOO)]))


@functools.lru_cache(maxsize=1)
def _read_entries(_counters: str) -> Collective | None:
    """This takes up to 50 ms, which would count as work, so it is done again only when the counters have changed."""
    with contextlib.suppress(KeyError, ValueError, TypeError):
        for name in (_NCCL, _GLOO):
            entries = _dump(name, with_entries=True).get("entries", ())
            if of_all_ranks := [each for each in entries if each["process_group"][0] == "0" and not each["is_p2p"]]:
                return _current(of_all_ranks)
    return None


def _current(entries: list[dict[str, Any]]) -> Collective:
    # NCCL lets a rank enqueue collectives behind the one that is stuck.
    pending = (index for index, entry in enumerate(entries) if not _is_finished(entry))
    at = next(pending, len(entries) - 1)
    calls = [(entry["profiling_name"], entry["input_sizes"]) for entry in entries[: at + 1]]
    pairs = list(zip(calls, calls[1:]))
    return Collective(
        number=entries[at]["collective_seq_id"],
        name=entries[at]["profiling_name"].rpartition(":")[2],
        sizes=json.dumps(entries[at]["input_sizes"])[1:-1][:100],
        finished=_is_finished(entries[at]),
        is_routine=bool(pairs) and pairs[-1] in pairs[:-1],
    )


def _is_finished(entry: dict[str, Any]) -> bool:
    return bool(entry["retired"] or entry["state"] == "completed")


def _dump(name: str, with_entries: bool) -> Any:
    try:
        return json.loads(getattr(sys.modules["torch._C._distributed_c10d"], name)(includeCollectives=with_entries))
    except Exception:  # torch is not loaded yet, lacks this backend, or is too old to have a recorder
        return {}
