"""The arguments and options that several commands share, and the spellings in which a flag is accepted."""

import itertools
from collections.abc import Callable
from typing import Any

import click

Callback = Callable[..., Any]


class Subcommand(click.Command):
    """A command that also takes `-n=ml`, as kubectl does, and any unambiguous prefix of a long flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = [flag for parameter in self.get_params(ctx) for flag in parameter.opts if flag.startswith("-")]
        words = list(itertools.takewhile("--".__ne__, args))
        return super().parse_args(ctx, [_spelled_for_click(word, flags) for word in words] + args[len(words) :])


def command(name: str | None = None) -> Callable[[Callback], Subcommand]:
    """Declare a subcommand of `qlorajob`."""
    return click.command(name, cls=Subcommand)


def _spelled_for_click(word: str, flags: list[str]) -> str:
    name, equals, value = word.partition("=")
    if not name.startswith("--"):
        return name + value if name in flags and value else word
    matches = [flag for flag in flags if flag.startswith(name)]
    return matches[0] + equals + value if len(matches) == 1 else word


def _combined(*decorators: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


def _bare_name(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    """Drop the kind from `qlorajob/NAME`, which is how kubectl prints a name."""
    return name.rpartition("/")[2]


text_or_json = click.Choice(["text", "json"])
manifest = click.argument("manifest_file", metavar="JOB.yaml")
job_name = click.argument("name", callback=_bare_name)
output_format = click.option(
    "-o", "--output", "output_format", type=text_or_json, default="text", help="The format of the result."
)
volumes = click.option(
    "--volume", "volumes", multiple=True, metavar="NAME=DIR", help="A folder that stands in for a claim or ConfigMap."
)
defaults = click.option(
    "--defaults", "defaults_file", metavar="FILE", help="The cluster's defaults, as the chart writes them."
)
cluster = _combined(
    click.option("-n", "--namespace", help="The job's namespace.  [default: the context's]"),
    click.option("--context", help="The kubeconfig context.  [default: the current one]"),
    click.option("--kubeconfig", metavar="FILE", help="The kubeconfig to use in place of kubectl's."),
)
