"""Declares the commands and their flags.

Each command imports its module only when it runs, because kopf and the Kubernetes client are slow to import.
"""

from typing import Any

import click

from qlorajob.cli import options


@click.group(
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.pass_context
def qlorajob(context: click.Context) -> None:
    """Fine-tune a model with QLoRA, and name the root cause if the job fails.

    Wherever a command reads a file, - stands for standard input.
    """
    if context.invoked_subcommand is None:
        context.fail("A COMMAND is required.")


qlorajob.command_class = options.Subcommand


@qlorajob.command()
@options.new_job
@click.option("--pods", default=1, help="The number of pods.")
@click.option("--gpus", default=1, help="The number of GPUs in each pod.")
@click.option(
    "--objective", type=click.Choice(["sft", "dpo", "kto", "orpo"]), default="sft", help="What the training minimises."
)
@click.option("--adapter", metavar="URI", help="An adapter to start from, such as another job's.")
def init(pods: int, gpus: int, **job: Any) -> int:
    """Print a commented manifest to start from."""
    from qlorajob.cli.init import NewJob, main

    return main(NewJob(**job), pods, gpus)


@qlorajob.command("import")
@click.argument("config_file", metavar="CONFIG.yaml")
@options.new_job
def import_config(config_file: str, **job: Any) -> int:
    """Turn an accelerate config into a manifest."""
    from qlorajob.cli.importing import main
    from qlorajob.cli.init import NewJob

    return main(config_file, NewJob(**job))


@qlorajob.command()
@options.manifest
def validate(manifest_file: str) -> int:
    """List everything that would keep a job from running."""
    from qlorajob.cli.validate import main

    return main(manifest_file)


@qlorajob.command()
@options.manifest
@options.volumes
@click.option("--examples", default=3, metavar="COUNT", help="How many examples to show.")
def data(manifest_file: str, volumes: tuple[str, ...], examples: int) -> int:
    """Show a job's examples as the model will see them. Their lengths follow."""
    from qlorajob.cli.data import main

    return main(manifest_file, volumes, examples)


@qlorajob.command()
@options.manifest
@options.volumes
@click.option("--gpu-memory", required=True, metavar="SIZE", help="The memory of each GPU, such as 24Gi.")
def plan(manifest_file: str, volumes: tuple[str, ...], gpu_memory: str) -> int:
    """Estimate a job's memory, and say whether it fits. Exits 1 if it does not."""
    from qlorajob.cli.plan import main

    return main(manifest_file, volumes, gpu_memory)


@qlorajob.command()
@options.manifest
@options.defaults
def render(manifest_file: str, defaults_file: str | None) -> int:
    """Print the objects that the operator would create."""
    from qlorajob.cli.render import main

    return main(manifest_file, defaults_file)


@qlorajob.command()
@options.manifest
@options.volumes
@options.output_format
def run(manifest_file: str, volumes: tuple[str, ...], output_format: str) -> int:
    """Run a file's jobs on this machine. Run it again to resume."""
    from qlorajob.cli.run import main

    return main(manifest_file, volumes, output_format)


@qlorajob.command()
@click.argument("log_files", nargs=-1, required=True, metavar="FILE...")
@options.output_format
def diagnose(log_files: tuple[str, ...], output_format: str) -> int:
    """Name the root cause in saved logs. Give one file for each pod."""
    from qlorajob.cli.diagnose import main

    return main(log_files, output_format)


@qlorajob.command()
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


@qlorajob.command()
@options.manifest
@options.cluster
@click.option("-w", "--watch", is_flag=True, help="Then follow each job to its end.")
def submit(manifest_file: str, watch: bool, **cluster: str | None) -> int:
    """Validate a file's jobs and apply them to the cluster."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.submit import main

    return main(Cluster(**cluster), manifest_file, then_watch=watch)


@qlorajob.command()
@options.job_name
@options.cluster
def watch(name: str, **cluster: str | None) -> int:
    """Follow a job to its end. Exits 1 if it fails."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.watch import main

    return main(Cluster(**cluster), name)


@qlorajob.command()
@options.job_name
@options.cluster
def explain(name: str, **cluster: str | None) -> int:
    """Show why a job failed, how to fix it, and each attempt."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.explain import main

    return main(Cluster(**cluster), name)


@qlorajob.command()
@options.job_name
@options.cluster
@click.option("--attempt", type=int, help="The attempt to show.  [default: the last]")
@click.option("--rank", type=int, help="Show only the lines that this rank may have written.")
@click.option("--tail", type=int, metavar="LINES", help="Show only this many of each pod's last lines.")
def logs(name: str, attempt: int | None, rank: int | None, tail: int | None, **cluster: str | None) -> int:
    """Print the logs of all ranks, merged by time."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.logs import main

    return main(Cluster(**cluster), name, attempt, rank, tail)


@qlorajob.command()
@options.job_name
@options.cluster
def suspend(name: str, **cluster: str | None) -> int:
    """Have a job save a checkpoint and free its GPUs."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.suspend import main

    return main(Cluster(**cluster), name, suspend=True)


@qlorajob.command()
@options.job_name
@options.cluster
def resume(name: str, **cluster: str | None) -> int:
    """Let a suspended job continue."""
    from qlorajob.cli.cluster import Cluster
    from qlorajob.cli.suspend import main

    return main(Cluster(**cluster), name, suspend=False)


@qlorajob.command()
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
