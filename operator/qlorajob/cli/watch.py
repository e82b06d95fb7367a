"""`qlorajob watch` follows a job to its end."""

from collections.abc import Sequence

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from qlorajob.cli import terminal, text
from qlorajob.cli.cluster import Cluster
from qlorajob.client import Job, Phase, Progress, Status

_BAR_WIDTH = 20


def main(cluster: Cluster, name: str) -> int:
    with cluster.client() as client:
        return follow(client.get(name))


def follow(job: Job) -> int:
    """Show a job's progress until it ends, as a bar on a terminal and as plain lines elsewhere."""
    console = terminal.console()
    before, losses = Status(), list[float]()
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        for status in job.watch():
            if status.finished:
                break
            if (status.phase, status.message) != (before.phase, before.message):
                console.out(f"{status.phase}: {status.message}")
            if status.progress and status.progress != before.progress:
                if status.progress.loss is not None:
                    losses.append(status.progress.loss)
                if console.is_interactive:
                    live.update(progress_bar(status.progress, losses), refresh=True)
                else:
                    console.out(text.progress(status.progress))
            before = status
    print(text.outcome(status))
    return 0 if status.phase is Phase.SUCCEEDED else 1


def progress_bar(progress: Progress, losses: Sequence[float]) -> Table:
    """Lay out the share done, the latest numbers and the loss curve on one line."""
    bar = [ProgressBar(progress.total_steps, progress.step, _BAR_WIDTH)] if progress.total_steps else []
    words = Text(f"{text.progress(progress)}  {text.sparkline(losses)}".rstrip(), no_wrap=True, overflow="crop")
    line = Table.grid(*(Column(width=_BAR_WIDTH, no_wrap=True) for _ in bar), Column(), padding=(0, 2))
    line.add_row(*bar, words)
    return line
