"""Declares the commands that need no cluster."""

from typing import Any

import click

from qlorajob.cli import options


@options.command()
@options.manifest
def validate(manifest_file: str) -> int:
    """List everything that would keep a job from running."""
    from qlorajob.cli.validate import main

    return main(manifest_file)


@options.command()
@options.manifest
@options.volumes
@click.option("--examples", default=3, metavar="COUNT", help="How many examples to show.")
def data(manifest_file: str, volumes: tuple[str, ...], examples: int) -> int:
    """Show a job's examples as the model will see them. Their lengths follow."""
    from qlorajob.cli.data import main

    return main(manifest_file, volumes, examples)


@options.command()
@options.manifest
@options.volumes
@click.option("--gpu-memory", required=True, metavar="SIZE", help="The memory of each GPU, such as 24Gi.")
def plan(manifest_file: str, volumes: tuple[str, ...], gpu_memory: str) -> int:
    """Estimate a job's memory, and say whether it fits. Exits 1 if it does not."""
    from qlorajob.cli.plan import main

    return main(manifest_file, volumes, gpu_memory)


@options.command()
@options.manifest
@options.defaults
def render(manifest_file: str, defaults_file: str | None) -> int:
    """Print the objects that the operator would create."""
    from qlorajob.cli.render import main

    return main(manifest_file, defaults_file)


@options.command()
@options.manifest
@options.volumes
@options.output_format
def run(manifest_file: str, volumes: tuple[str, ...], output_format: str) -> int:
    """Run a file's jobs on this machine. Run it again to resume."""
    from qlorajob.cli.run import main

    return main(manifest_file, volumes, output_format)


@options.command()
@click.argument("log_files", nargs=-1, required=True, metavar="FILE...")
@options.output_format
def diagnose(log_files: tuple[str, ...], output_format: str) -> int:
    """Name the root cause in saved logs. Give one file for each pod."""
    from qlorajob.cli.diagnose import main

    return main(log_files, output_format)


@options.command()
@options.manifest
@click.option(
    "--set",
    "settings",
    multiple=True,
    required=True,
    metavar="FIELD=A,B",
    help="A field and its values, such as training.learningRate=1e-4,2e-4. It can be repeated.",
)
@click.option("--job", metavar="NAME", help="The job to vary, if the file has several.")
def sweep(manifest_file: str, settings: tuple[str, ...], job: str | None) -> int:
    """Print a job for each combination of values. Each has labels and an output of its own."""
    from qlorajob.cli.sweep import main

    return main(manifest_file, settings, job)


@options.command()
@click.argument("output")
@click.option(
    "--prompt", "prompts", multiple=True, required=True, metavar="TEXT", help="A request. It can be repeated."
)
@click.option("--system", metavar="TEXT", help="A system prompt.")
@click.option("--max-tokens", type=click.IntRange(1, 32_768), default=128, help="The longest answer.")
@click.option("--model", metavar="URI", help="Where the base model is now.  [default: where the job had it]")
@click.option("--trust-remote-code", is_flag=True, help="Run the Python code in the base model's repository.")
@options.volumes
@options.output_format
def generate(**flags: Any) -> int:
    """Answer with a finished output's adapter, beside the base model's answer."""
    from qlorajob.cli.generate import GenerateFlags, main

    return main(GenerateFlags(**flags))


COMMANDS = (validate, data, plan, render, sweep, run, generate, diagnose)
