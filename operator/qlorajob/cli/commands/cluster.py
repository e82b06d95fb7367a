"""Declares the commands that work with a cluster."""

from typing import Any

import click

from qlorajob.cli import options


@options.command()
@click.argument("manifest_file", metavar="[JOB.yaml]", required=False)
@options.cluster
@click.option("--claim", "claims", multiple=True, metavar="NAME", help="Without a manifest, a claim to check.")
@click.option("--pods", type=click.IntRange(1, 256), help="Without a manifest, the number of pods.  [default: 1]")
@click.option("--gpus", type=click.IntRange(0, 16), help="Without a manifest, the GPUs in each pod.  [default: 1]")
@click.option("--network", is_flag=True, help="Also run a short job of two pods, and measure its all-reduce.")
@click.option("--no-pods", is_flag=True, help="Create nothing, and so leave the claims' files untried.")
@click.option(
    "--timeout",
    type=click.IntRange(5, 86_400),
    metavar="SECONDS",
    help="How long a pod may take to start.  [default: 120, and 900 for --network]",
)
@click.option("--operator-namespace", metavar="NAME", help="Look for the operator only here.")
@options.defaults
@options.output_format
def doctor(namespace: str | None, context: str | None, kubeconfig: str | None, **flags: Any) -> int:
    """Say what would keep a job from running in a cluster. Exits 1 if a check fails."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.doctor import DoctorFlags, main

    return main(Cluster(namespace, context, kubeconfig), DoctorFlags(**flags))


@options.command()
@options.manifest
@options.cluster
@click.option("-w", "--watch", is_flag=True, help="Then follow each job to its end.")
def submit(manifest_file: str, watch: bool, **cluster: str | None) -> int:
    """Validate a file's jobs and apply them to the cluster."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.submit import main

    return main(Cluster(**cluster), manifest_file, then_watch=watch)


@options.command("list")
@options.cluster
@click.option("-A", "--all-namespaces", is_flag=True, help="List the jobs of every namespace.")
@click.option("-l", "--selector", default="", metavar="LABELS", help="List only the jobs with these labels.")
@options.output_format
def list_jobs(all_namespaces: bool, selector: str, output_format: str, **cluster: str | None) -> int:
    """List the jobs, with their progress and their losses."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.listing import main

    return main(Cluster(**cluster), selector, all_namespaces, output_format)


@options.command()
@options.job_name
@options.cluster
def watch(name: str, **cluster: str | None) -> int:
    """Follow a job to its end. Exits 1 if it fails."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.watch import main

    return main(Cluster(**cluster), name)


@options.command()
@options.job_name
@options.cluster
def explain(name: str, **cluster: str | None) -> int:
    """Show why a job failed, how to fix it, and each attempt."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.explain import main

    return main(Cluster(**cluster), name)


@options.command()
@options.job_name
@options.cluster
@click.option("--attempt", type=int, help="The attempt to show.  [default: the last]")
@click.option("--rank", type=int, help="Show only the lines that this rank may have written.")
@click.option("--tail", type=int, metavar="LINES", help="Show only this many of each pod's last lines.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends, through any later attempts.")
def logs(
    name: str, attempt: int | None, rank: int | None, tail: int | None, follow: bool, **cluster: str | None
) -> int:
    """Print the logs of all ranks, merged by time."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.logs import main

    return main(Cluster(**cluster), name, attempt, rank, tail, follow)


@options.command()
@options.job_name
@options.cluster
def suspend(name: str, **cluster: str | None) -> int:
    """Have a job save a checkpoint and free its GPUs."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.suspend import main

    return main(Cluster(**cluster), name, suspend=True)


@options.command()
@options.job_name
@options.cluster
def resume(name: str, **cluster: str | None) -> int:
    """Let a suspended job continue."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.suspend import main

    return main(Cluster(**cluster), name, suspend=False)


@options.command()
@options.defaults
@click.option("--health-port", type=int, metavar="PORT", help="Serve /healthz and /metrics on this port.")
@click.option("--health-host", metavar="ADDRESS", help="Serve them on this address only.")
@click.option("-n", "--namespace", "namespaces", multiple=True, help="Watch only this namespace. It can be repeated.")
@click.option("--lease", metavar="NAMESPACE/NAME", help="Work only while holding this Lease.")
@click.option("--log-format", type=options.text_or_json, default="text", help="The format of the operator's log.")
def operator(**flags: Any) -> int:
    """Run the operator. It uses the cluster in KUBECONFIG, or else the one that its pod runs in."""
    from qlorajob.cli.operator import main

    return main(**flags)


COMMANDS = (doctor, submit, list_jobs, watch, explain, logs, suspend, resume, operator)
