"""Describes what is wrong with a manifest."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One mistake in a manifest, and the path of the field that has it."""

    path: str
    message: str
    depends_on: str | None = None
    """Another section of the spec, without which the field cannot be judged."""

    @property
    def sections(self) -> set[str]:
        """The sections of the spec that the finding rests on."""
        return {*self.path.split(".")[1:2], *filter(None, [self.depends_on])}

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def summary(findings: list[Finding]) -> str:
    """Return the first finding, and the number of the others."""
    return f"{findings[0]} (and {len(findings) - 1} more)" if findings[1:] else str(findings[0])


class InvalidJob(Exception):
    """A job cannot run. The message has one line for each finding."""

    def __init__(self, name: object, findings: list[Finding]) -> None:
        super().__init__("\n".join(f"{name or 'the job'}: {finding}" for finding in findings))
        self.findings = findings
