"""Declares the commands that read finished jobs' reports."""

from typing import Any

import click

from qlorajob.cli import options


@options.command()
@click.argument("places", metavar="[NAME_OR_OUTPUT]...", nargs=-1)
@click.option("-l", "--selector", metavar="SELECTOR", help="Also compare the jobs with these labels.")
@click.option("--html", "html_file", metavar="FILE", help="Also write the comparison as one page.")
@options.volumes
@options.cluster
@options.output_format
def compare(namespace: str | None, context: str | None, kubeconfig: str | None, **flags: Any) -> int:
    """Show runs side by side, and name the best. Exits 1 if none has a report.

    An argument is a job's name, or an output as a folder, a report.json or a URI.
    """
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.compare import main

    return main(Cluster(namespace, context, kubeconfig), **flags)


COMMANDS = (compare,)
