"""What is wrong with a manifest, and where."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class InvalidJob(Exception):
    def __init__(self, name: object, findings: list[Finding]) -> None:
        super().__init__("\n".join(f"{name or 'the job'}: {finding}" for finding in findings))
        self.findings = findings
