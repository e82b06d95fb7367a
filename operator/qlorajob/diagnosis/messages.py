"""Words the message that says what happened."""

import re
from pathlib import PurePosixPath

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis.circumstances import Circumstances, Mismatch
from qlorajob.diagnosis.suspect import Suspect
from qlorajob_supervisor.protocol.records import Position

_LONGEST_QUOTE = 240
_ROWS_NAMED = 3
_PLAIN_WORD = re.compile(r"[a-z]+[ ,']")
# A summary alone would say too little of these, which are known by their structure and not by their words.
_QUOTED = (
    *(Reason.INVALID_ARGUMENTS, Reason.SHAPE_MISMATCH, Reason.VISION_INPUT_MISMATCH, Reason.COMPILE_FAILURE),
    *(Reason.CHECKPOINT_MISMATCH, Reason.DEPENDENCY_MISMATCH),
)


def sentence(suspect: Suspect, known: Circumstances, mismatch: Mismatch) -> str:
    """Return the message, without its full stop."""
    what = (suspect.detail or _account(suspect, known, mismatch)).rstrip(".")
    if suspect.rank is not None:
        return f"Rank {suspect.rank}: {what}"
    names = tuple(filter(None, [suspect.origin.library, *mismatch.packages]))
    is_name = what.startswith(names) or not _PLAIN_WORD.match(what)
    return what if is_name else f"{what[:1].upper()}{what[1:]}"


def about_rows(position: Position | None) -> str:
    """Return the sentence that names the rows which a failure was narrowed down to, if it was."""
    if not (position and position.rows and position.rows_are_at_fault):
        return ""
    named, count = position.rows[:_ROWS_NAMED], position.row_count or len(position.rows)
    more = f" and {count - len(named)} more" if count > len(named) else ""
    return f" It comes from {', '.join(named)}{more}."


def _account(suspect: Suspect, known: Circumstances, mismatch: Mismatch) -> str:
    packages, verb = mismatch.packages, "may not" if mismatch.is_a_guess else "do not"
    origin, summary, quoted = suspect.origin, suspect.cause.summary, (suspect.quoted or "")[:_LONGEST_QUOTE]
    if not quoted:
        return summary
    if suspect.reason == Reason.LIBRARY_ERROR and origin.library and origin.raised_at:
        return f"{known.named(origin.library)} raised {quoted.rstrip('.')} in {origin.raised_at.function}"
    if suspect.reason in (Reason.USER_CODE_ERROR, Reason.LIBRARY_ERROR):
        own = origin.own_line
        return f"{quoted} at {PurePosixPath(own.file).name}:{own.line}" if own else quoted
    if len(packages) == 2 and "No module named" not in quoted:
        return f"{' and '.join(map(known.named, packages))} {verb} fit together ({quoted})"
    if packages and packages[0] == suspect.counterpart:
        return f"the script does not fit {known.named(packages[0])} ({quoted})"
    if suspect.reason == Reason.INVALID_ARGUMENTS and origin.library:
        return f"{known.named(origin.library)} refused its settings ({quoted})"
    return f"{summary} ({quoted})" if suspect.reason in _QUOTED else summary
