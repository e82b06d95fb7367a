"""Runs a command on each job of a file, and keeps their output apart."""

import sys
from collections.abc import Callable
from typing import TextIO

from qlorajob.cli.errors import EXIT_CODE, UsageError
from qlorajob.client import ClientError
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.job_set import JobSet


class JobFile(JobSet):
    """The jobs of a file that a command was given."""

    def announce(self, index: int, file: TextIO | None = None) -> None:
        """Print a job's name above its output, if the file has several jobs."""
        if self.has_several:
            print(f"== {self.name(index)} ==", file=file, flush=True)

    def in_turn(self, command: Callable[[int], int]) -> int:
        """Call `command` for each job under its name, also after an error, and return the highest exit code."""
        if not self.has_several:
            return command(0)
        codes = []
        for index in self.indexes:
            print(end="\n" if index else "")
            self.announce(index)
            try:
                codes.append(command(index))
            except InvalidJob as invalid:
                print(invalid, file=sys.stderr)
                codes.append(1)
            except (UsageError, ClientError) as error:
                print(f"qlorajob: {self.name(index)}: {error}", file=sys.stderr)
                codes.append(EXIT_CODE)
        return max(codes)
