"""Runs a command, and turns its errors into a message and an exit code."""

import io
import sys

import click

from qlorajob.cli.commands import qlorajob
from qlorajob.cli.errors import EXIT_CODE, UsageError
from qlorajob.client import ClientError, InvalidJob

_INTERRUPTED_EXIT_CODE = 130


def main() -> int:
    """Run the command in `sys.argv` and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a log may hold text that the terminal cannot encode
    try:
        return int(qlorajob.main(prog_name="qlorajob", standalone_mode=False))
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "qlorajob"
        print(f"qlorajob: {error.format_message()} (see {command} --help)", file=sys.stderr)
        return EXIT_CODE
    except (UsageError, ClientError) as error:
        print(f"qlorajob: {error}", file=sys.stderr)
        return EXIT_CODE
    except InvalidJob as invalid:
        print(invalid, file=sys.stderr)
        return 1
    except click.Abort:
        return _INTERRUPTED_EXIT_CODE
