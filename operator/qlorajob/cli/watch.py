"""`qlorajob watch` follows a job to its end."""

import asyncio
from collections.abc import Sequence

import tenacity
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from qlorajob.api import names
from qlorajob.api.status import Phase, Progress, Status
from qlorajob.cli import terminal, text
from qlorajob.cli.cluster import Cluster
from qlorajob.controller.kube import REQUEST_ERRORS, ApiError, Kube

_POLL_SECONDS = 1
_FAILED_POLLS_IN_A_ROW = 60
_BAR_WIDTH = 20


def main(cluster: Cluster, name: str) -> int:
    return cluster.run(lambda kube, namespace: follow(kube, namespace, name))


async def follow(kube: Kube, namespace: str, name: str) -> int:
    """Show a job's progress until it ends, as a bar on a terminal and as plain lines elsewhere."""
    console = terminal.console()
    before, losses = Status(), list[float]()
    status = await _status(kube, namespace, name)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while not status.finished:
            if (status.phase, status.message) != (before.phase, before.message):
                console.out(f"{status.phase}: {status.message}")
            if status.progress and status.progress != before.progress:
                if status.progress.loss is not None:
                    losses.append(status.progress.loss)
                if console.is_interactive:
                    live.update(progress_bar(status.progress, losses), refresh=True)
                else:
                    console.out(text.progress(status.progress))
            await asyncio.sleep(_POLL_SECONDS)
            before, status = status, await _status_with_retries(kube, namespace, name)
    print(text.outcome(status))
    return 0 if status.phase is Phase.SUCCEEDED else 1


def progress_bar(progress: Progress, losses: Sequence[float]) -> Table:
    """Lay out the share done, the latest numbers and the loss curve on one line."""
    bar = [ProgressBar(progress.total_steps, progress.step, _BAR_WIDTH)] if progress.total_steps else []
    words = Text(f"{text.progress(progress)}  {text.sparkline(losses)}".rstrip(), no_wrap=True, overflow="crop")
    line = Table.grid(*(Column(width=_BAR_WIDTH, no_wrap=True) for _ in bar), Column(), padding=(0, 2))
    line.add_row(*bar, words)
    return line


async def _status(kube: Kube, namespace: str, name: str) -> Status:
    return Status.model_validate((await kube.get(names.KIND, namespace, name)).get("status", {}))


def _is_transient(error: BaseException) -> bool:
    return error.status >= 429 if isinstance(error, ApiError) else isinstance(error, REQUEST_ERRORS)


# A job can run for days, so watching it must outlast a restart of the API server.
_status_with_retries = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient),
    wait=tenacity.wait_fixed(_POLL_SECONDS),
    stop=tenacity.stop_after_attempt(1 + _FAILED_POLLS_IN_A_ROW),
    reraise=True,
)(_status)
