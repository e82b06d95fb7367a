"""`qlorajob list` shows the jobs of a namespace."""

import json
import sys
from datetime import UTC, datetime

from rich.table import Column, Table

from qlorajob.cli import terminal
from qlorajob.cli.cluster import Cluster
from qlorajob.client import Job, Progress

_HEADINGS = ("NAME", "PHASE", "STEP", "LOSS", "HELD-OUT", "ATTEMPT", "REASON", "AGE")
_UNITS = {"d": 86_400, "h": 3600, "m": 60}


def main(cluster: Cluster, selector: str, all_namespaces: bool, output_format: str) -> int:
    with cluster.client() as client:
        jobs = client.list(selector, all_namespaces=all_namespaces)
        where = "any namespace" if all_namespaces else f"the namespace {client.namespace}"
    if output_format == "json":
        print(json.dumps([job.manifest for job in jobs], indent=2))
    elif not jobs:
        print(f"There is no {'such ' * bool(selector)}job in {where}.", file=sys.stderr)
    else:
        headings = ("NAMESPACE",) * all_namespaces + _HEADINGS
        table = Table(*(Column(each, overflow="fold") for each in headings), box=None, pad_edge=False)
        for job in jobs:
            table.add_row(*[job.namespace] * all_namespaces, *_row(job))
        terminal.console().print(table)
    return 0


def _row(job: Job) -> list[str]:
    status = job.last_status
    now = status.progress or Progress(step=0)
    step = "/".join(str(each) for each in (now.step, now.total_steps) if each is not None) if status.progress else ""
    saved = status.result.eval_loss_after if status.result else None
    losses = ("" if loss is None else f"{loss:.4f}" for loss in (now.loss, now.eval_loss if saved is None else saved))
    return [job.name, status.phase or "", step, *losses, str(status.attempt or ""), status.reason or "", _age(job)]


def _age(job: Job) -> str:
    created = datetime.fromisoformat(job.manifest["metadata"]["creationTimestamp"])
    seconds = max(0, int((datetime.now(UTC) - created).total_seconds()))
    return next((f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds >= 2 * size), f"{seconds}s")
