"""Describes what is wrong with a manifest."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One mistake in a manifest, and the path of the field that has it."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class InvalidJob(Exception):
    """A job cannot run. The message has one line for each finding."""

    def __init__(self, name: object, findings: list[Finding]) -> None:
        super().__init__("\n".join(f"{name or 'the job'}: {finding}" for finding in findings))
        self.findings = findings
