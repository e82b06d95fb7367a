"""Parses the command line."""

import argparse
import importlib
import io
import os
import sys
import urllib.parse
from collections.abc import Callable
from typing import NoReturn

from qlorajob.cli.errors import UsageError
from qlorajob.planning.findings import InvalidJob

_USAGE_EXIT_CODE = 2
_MODULES = {"import": "importing", "resume": "suspend"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="qlorajob", description="QLoRA fine-tuning that names the root cause when it fails.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, *takes: Callable[[argparse.ArgumentParser], object]
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        for add_arguments in takes:
            add_arguments(subparser)
        return subparser

    init = command("init", "Print a commented manifest to start from.", _new_job)
    init.add_argument("--pods", type=int, default=1)
    init.add_argument("--gpus", type=int, default=1, help="in each pod")
    importing = command("import", "Turn an accelerate config into a manifest.")
    importing.add_argument("config", metavar="CONFIG.yaml", help="- is standard input")
    _new_job(importing)
    command("validate", "List everything that would keep a job from running.", _manifest)
    data = command("data", "Show a job's examples as the model will see them, and their lengths.", _manifest, _volumes)
    data.add_argument("--examples", type=int, default=3, metavar="COUNT", help="how many to show (default 3)")
    plan = command("plan", "Estimate a job's memory, and say whether it fits. Exits 1 if not.", _manifest, _volumes)
    plan.add_argument("--gpu-memory", required=True, metavar="SIZE", help="of each GPU, such as 24Gi")
    command("render", "Print the objects that the operator would create.", _manifest, _defaults)
    command("run", "Run a job on this machine. Run it again to resume.", _manifest, _volumes, _format)

    submit = command("submit", "Validate a job and apply it to the cluster.", _manifest, _cluster)
    submit.add_argument("-w", "--watch", action="store_true", help="then follow it")
    command("watch", "Follow a job to its end. Exits 1 if it fails.", _job, _cluster)
    command("explain", "Show a job's verdict, its evidence and fix, and each attempt.", _job, _cluster)
    logs = command("logs", "Print all ranks' logs, merged by time.", _job, _cluster)
    logs.add_argument("--attempt", type=int, help="default: the last")
    logs.add_argument("--rank", type=int, help="only what this rank may have written")
    logs.add_argument("--tail", type=int, metavar="LINES", help="of each pod")
    command("suspend", "Have a job save a checkpoint and free its GPUs.", _job, _cluster)
    command("resume", "Let a suspended job go on.", _job, _cluster)
    diagnose = command("diagnose", "Name the root cause in saved logs.", _format)
    diagnose.add_argument("logs", nargs="+", metavar="FILE", help="one for each pod; - is standard input")

    operator = command("operator", "Run the operator against the cluster in KUBECONFIG, or the pod's own.", _defaults)
    operator.add_argument("--health-port", type=int, metavar="PORT", help="serve /healthz and /metrics on this port")
    operator.add_argument("--health-host", metavar="ADDRESS", help="and only on this address")
    operator.add_argument("-n", "--namespace", action="append", default=[], help="watch only this one; can be repeated")
    operator.add_argument("--lease", metavar="NAMESPACE/NAME", help="work only while holding this Lease")
    operator.add_argument("--log-format", choices=("text", "json"), default="text")
    return parser


def _manifest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("manifest", metavar="JOB.yaml", help="- is standard input")


def _job(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", type=lambda name: urllib.parse.quote(name.rpartition("/")[2]))


def _new_job(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="my-adapter", metavar="NAME")
    parser.add_argument("--model", default="hf://HuggingFaceTB/SmolLM2-135M-Instruct", metavar="URI")
    parser.add_argument("--dataset", default="pvc://training/data.jsonl", metavar="URI")
    parser.add_argument("--output", metavar="URI", help="default: pvc://training/NAME")


def _volumes(parser: argparse.ArgumentParser) -> None:
    meaning = "a folder for a claim or ConfigMap"
    parser.add_argument("--volume", action="append", default=[], metavar="NAME=DIR", help=meaning)


def _format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", choices=("text", "json"), default="text")


def _defaults(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--defaults", metavar="FILE", help="the cluster's defaults, as the chart writes them")


def _cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--namespace", help="default: the context's")
    parser.add_argument("--context", help="default: the current one")
    parser.add_argument("--kubeconfig", metavar="FILE")


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a log's text need not fit the terminal's encoding
    try:
        arguments = _parser().parse_args()
        module = _MODULES.get(arguments.command, arguments.command)
        return int(importlib.import_module(f"qlorajob.cli.{module}").main(arguments))
    except UsageError as error:
        print(f"qlorajob: {error}", file=sys.stderr)
        return _USAGE_EXIT_CODE
    except InvalidJob as invalid:
        print(invalid, file=sys.stderr)
        return 1
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
