"""Asks NCCL's flight recorder whether this rank is waiting for its peers.

A collective on a GPU returns at once. The rank then spins a core at whichever line next needs the GPU, so neither its
stack nor its use of the CPU shows the wait.
"""

from __future__ import annotations

import json
import sys


def has_unfinished_collective() -> bool:
    """Return whether NCCL has a collective that this rank has started and that has not completed."""
    try:
        dump = sys.modules["torch._C._distributed_c10d"]._dump_nccl_trace_json(includeCollectives=False)
        groups = json.loads(dump)["pg_status"].values()
        return any(int(each["last_enqueued_collective"]) > int(each["last_completed_collective"]) for each in groups)
    except Exception:  # torch is not loaded yet, has no NCCL, or is too old to have a recorder
        return False
