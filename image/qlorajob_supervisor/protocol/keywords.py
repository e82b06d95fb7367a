"""The words by which a line of a job's output is recognised as a possible error.

The supervisor uses them to choose the lines that it repeats at the end of a log. The operator uses them to choose the
parts of a long log that it reads, and to tell error lines from others. One table keeps the three from disagreeing.
"""

from __future__ import annotations

from typing import NamedTuple


class ErrorKeyword(NamedTuple):
    """A word that makes a line worth keeping, in any case."""

    word: bytes
    is_severe: bool = False
    """True if it usually comes with the end of a process, and not with an error that was handled."""
    pattern: str | None = None
    """A regular expression for the spellings that show that the line is an error, and does not just mention one."""


KEYWORDS = (
    ErrorKeyword(b"error", pattern=r"\bERROR\b|Error\b|\berror:"),
    ErrorKeyword(b"exception", pattern=r"Exception\b"),
    ErrorKeyword(b"assert", pattern=r"Assertion .{1,300} failed"),
    ErrorKeyword(b"fatal", pattern=r"\bFATAL\b"),
    ErrorKeyword(b"critical", pattern=r"\bCRITICAL\b"),
    ErrorKeyword(b"terminate called", pattern=r"^terminate called"),
    ErrorKeyword(b"panicked at", pattern=r"panicked at"),
    ErrorKeyword(b"watchdog", pattern=r"Watchdog caught"),
    *map(ErrorKeyword, (b"signal", b"killed", b"interrupt")),
    ErrorKeyword(b"what():", is_severe=True, pattern=r"^what\(\):"),
    ErrorKeyword(b"nccl warn", is_severe=True, pattern=r"NCCL WARN"),
    ErrorKeyword(b"nvrm", is_severe=True, pattern=r"NVRM"),
    *(ErrorKeyword(word, is_severe=True) for word in (b"out of mem", b"core dumped", b"exitcode")),
    ErrorKeyword(b"in <module>", is_severe=True),  # an uncaught exception's traceback starts in the main module
)

SEVERE_WORDS = tuple(keyword.word for keyword in KEYWORDS if keyword.is_severe)
OTHER_WORDS = tuple(keyword.word for keyword in KEYWORDS if not keyword.is_severe)
ERROR_PATTERN = "|".join(keyword.pattern for keyword in KEYWORDS if keyword.pattern)
