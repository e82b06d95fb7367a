"""Declares the commands that write a new manifest."""

from typing import Any

import click
from click.core import ParameterSource

from qlorajob.cli import options

_name = click.argument("name", default="my-adapter")
_model = click.option(
    "--model", default="hf://HuggingFaceTB/SmolLM2-135M-Instruct", metavar="URI", help="The base model."
)
_dataset = click.option("--dataset", default="pvc://training/data.jsonl", metavar="URI", help="The training data.")
_output = click.option("--output", metavar="URI", help="Where the result goes.  [default: pvc://training/NAME]")


@options.command()
@_name
@_model
@_dataset
@_output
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


@options.command("import")
@click.argument("config_file", metavar="CONFIG.yaml")
@_name
@_model
@_dataset
@_output
@click.option("--pods", type=click.IntRange(1), help="The number of machines that the config ran on, and of pods.")
@click.option("--gpus", type=click.IntRange(0), help="The number of GPUs in each, which multiplies the batch.")
def import_config(config_file: str, pods: int | None, gpus: int | None, **job: Any) -> int:
    """Turn a config of Axolotl, LLaMA-Factory or accelerate into a manifest.

    A flag that you give overrules the config, and the config overrules the defaults below.
    """
    from qlorajob.cli.importing import main
    from qlorajob.cli.init import NewJob
    from qlorajob.importing.draft import Overrides

    source = click.get_current_context().get_parameter_source
    given = {flag: job[flag] for flag in ("model", "dataset", "output") if source(flag) != ParameterSource.DEFAULT}
    return main(config_file, NewJob(**job), Overrides(**given, pods=pods, gpus=gpus))


COMMANDS = (init, import_config)
