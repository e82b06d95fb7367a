"""Declares the commands and their flags.

Each command imports its module only when it runs, because kopf and the Kubernetes client are slow to import.
"""

import click

from qlorajob.cli.commands import cluster, machine, new_jobs, reports


@click.group(
    commands=[*new_jobs.COMMANDS, *machine.COMMANDS, *cluster.COMMANDS, *reports.COMMANDS],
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
