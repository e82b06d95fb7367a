"""Copies the job's output to the pod's log, with secrets masked.

The operator reads only the end of a log. The relay therefore remembers the lines that look like errors, so that the
supervisor can repeat those that later output has pushed out of reach.
"""

from __future__ import annotations

import collections
import contextlib
import time
from typing import BinaryIO, NamedTuple

from qlorajob_supervisor.masking import Secrets
from qlorajob_supervisor.protocol import keywords, records

_MARK = records.MARK.encode()
_LONGEST_HELD_LINE = 65_536
_TRACEBACK_WORDS = (b'file "', b"traceback (", b"above exception")
_SUSPECT_WORDS = (*_TRACEBACK_WORDS, *keywords.SEVERE_WORDS, *keywords.OTHER_WORDS)
_KEPT_LINES = 60
# These are half of what the operator reads, so that every error line is either in its tail or in the excerpt.
_LINES_IN_REACH = 1000
_BYTES_IN_REACH = 2**18


class _SuspectLine(NamedTuple):
    """A line that looks like an error, and its position in the log."""

    text: bytes
    lines_before: int
    bytes_before: int


class Relay:
    """Writes the job's output and the supervisor's records to the pod's log."""

    def __init__(self, log: BinaryIO, secrets: Secrets | None = None) -> None:
        self._log, self._secrets = log, secrets or Secrets.of()
        self.suspect_at = float("-inf")
        """When the job last printed anything like an error."""
        self._held = b""
        self._mid_line = False
        self._lines = self._bytes = 0
        self._first: list[_SuspectLine] = []
        self._last: collections.deque[_SuspectLine] = collections.deque(maxlen=_KEPT_LINES)
        self._templates: set[bytes] = set()

    def feed(self, output: bytes) -> None:
        """Pass on some output. An unfinished line is held back, so that a secret is not cut in two before masking."""
        output = self._held + output
        end = max(output.rfind(b"\n"), output.rfind(b"\r")) + 1
        if len(output) - end > _LONGEST_HELD_LINE:
            end = len(output)
        self._held = output[end:]
        self._pass_on(output[:end])

    def flush(self) -> None:
        """Pass on the unfinished line that is being held back."""
        held, self._held = self._held, b""
        self._pass_on(held)

    def write_record(self, record: records.Record) -> None:
        """Write a record on a line of its own."""
        self._write(b"\n" * self._mid_line + records.encode(self._secrets.mask_fields(record)))

    def write_note(self, text: bytes) -> None:
        """Write the supervisor's own text for a human reader. It is never taken for an error."""
        self._write(b"\n" * self._mid_line + self._secrets.mask(text.replace(_MARK, b"")))

    def forget_suspects(self) -> None:
        """Forget the error lines so far, because the run has made progress after them."""
        self._first.clear()
        self._last.clear()
        self._templates.clear()

    def buried_suspects(self) -> list[str]:
        """Return the error lines that are now too far from the end of the log for the operator to read."""
        return [
            suspect.text.decode(errors="replace")
            for suspect in (*self._first, *self._last)
            if self._lines - suspect.lines_before > _LINES_IN_REACH
            or self._bytes - suspect.bytes_before > _BYTES_IN_REACH
        ]

    def _pass_on(self, output: bytes) -> None:
        output = self._secrets.mask(output.replace(_MARK, b""))
        lower = output.lower()
        if any(word in lower for word in _SUSPECT_WORDS):
            self.suspect_at = time.monotonic()
            self._remember_suspects(output)
        self._write(output)

    def _remember_suspects(self, output: bytes) -> None:
        """Keep the first and the last error lines. Of lines that differ only in their digits, one is enough."""
        for number, line in enumerate(output.splitlines()):
            template = line[:400].lower().translate(None, b"0123456789")
            if template in self._templates or not any(word in template for word in _SUSPECT_WORDS):
                continue
            if len(self._templates) < 10_000 and not any(word in template for word in _TRACEBACK_WORDS):
                self._templates.add(template)
            kept = self._first if len(self._first) < _KEPT_LINES else self._last
            kept.append(_SuspectLine(line[:400], self._lines + number, self._bytes))

    def _write(self, content: bytes) -> None:
        if not content:
            return
        self._lines += content.count(b"\n")
        self._bytes += len(content)
        self._mid_line = not content.endswith(b"\n")
        with contextlib.suppress(OSError):  # the pod must still stop its ranks if its log is gone
            self._log.write(content)
            self._log.flush()
