"""Defines a check's result, and the API server's answers that results are drawn from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

Object = dict[str, Any]

_NAMES_SHOWN = 3


class Grade(StrEnum):
    PASSED = "passed"
    WARNING = "warning"
    FAILED = "failed"
    NOT_CHECKED = "notChecked"


@dataclass(frozen=True)
class CheckResult:
    """What one check found. Each result but a pass says what to do about it."""

    check: str
    grade: Grade
    message: str
    fix: str | None = None


@dataclass(frozen=True)
class Refusal:
    """An error status from the API server."""

    status: int
    message: str

    @property
    def is_missing(self) -> bool:
        return self.status == 404

    @property
    def lacks_rights(self) -> bool:
        """Tell whether the user was refused. Admission answers 403 too, but about the object."""
        return self.status == 403 and bool(re.search(r'User ".*" cannot \w+ (resource|path)', self.message))

    @property
    def says_nothing(self) -> bool:
        """Tell whether the request was turned away before its object was looked at."""
        return self.lacks_rights or self.status in (429, 502, 503, 504)


Answer = Object | Refusal
Listing = list[Object] | Refusal


@dataclass(frozen=True)
class Check:
    """Makes the results of the check with this name."""

    name: str

    def passed(self, message: str) -> CheckResult:
        return CheckResult(self.name, Grade.PASSED, message)

    def warning(self, message: str, fix: str) -> CheckResult:
        return CheckResult(self.name, Grade.WARNING, message, fix)

    def failed(self, message: str, fix: str) -> CheckResult:
        return CheckResult(self.name, Grade.FAILED, message, fix)

    def not_checked(self, message: str, fix: str) -> CheckResult:
        return CheckResult(self.name, Grade.NOT_CHECKED, message, fix)

    def refused(self, action: str, refusal: Refusal) -> CheckResult:
        """Report that the check could not do `action`, such as "list the nodes"."""
        if refusal.lacks_rights:
            return self.not_checked(f"You may not {action}.", "Ask someone with that right to run this command.")
        return self.not_checked(f"Could not {action}: {sentence(refusal.message)}", "Run this command again.")


def sentence(text: str) -> str:
    """Put another program's message on one line, and end it with a full stop."""
    return " ".join(text.split()).rstrip(".") + "."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(names: Iterable[str]) -> str:
    """List the first few names, and count the rest."""
    ordered = sorted(names)
    rest = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
