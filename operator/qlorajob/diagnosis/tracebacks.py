"""Reassembles Python tracebacks from a log's lines, whether they are plain or drawn in a box by rich."""

import re

from qlorajob.diagnosis.incidents import Incident, IncidentKind
from qlorajob_supervisor.stacks import Frame

_HEADER = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(r'File "(?P<file>[^"]{1,500})", line (?P<line>\d{1,9})(?:,? in (?P<function>\S+))?')
_BOXED_FRAME = re.compile(r"│ *(?P<file>[^\s│❱]{1,500}):(?P<line>\d{1,9}) in(?: (?P<function>[^\s│]+))?")
_NAMED_EXCEPTION = re.compile(r"(?:[A-Za-z_][\w.]{0,160})?(?:Error|Exception|Interrupt)(?<!^Error) ?(?::|$)")
_ANY_EXCEPTION = re.compile(r"(?:[a-z_]\w{0,60}\.){0,9}_?[A-Z][A-Za-z\d]{2,60}(?<!Warning)(?::|$)")
_HARMLESS_NEXT = re.compile(r"Exception ignored|--- Logging error ---|Error waiting on exit barrier|Error in atexit")
_CARETS = re.compile(r"\^+")
_MAX_FRAMES = 200


class TracebackAssembler:
    """Reads one rank's lines, and returns each exception with its frames and its chain."""

    def __init__(self) -> None:
        self._frames: list[Frame] | None = None
        self._expects_source = False
        self._harmless = False
        self._previous: Incident | None = None
        self._link: str | None = None

    def take(self, text: str, rank: int | None, steps: int) -> Incident | bool:
        """Return the exception that `text` completes, or else whether `text` is some other part of a traceback."""
        stripped = (_CARETS.sub("", text) if "^" in text else text).strip()
        expects_source, self._expects_source = self._expects_source, False
        if _HARMLESS_NEXT.search(stripped):
            self._harmless = True
        elif _HEADER.search(stripped):
            self._frames = []
            if stripped.startswith("Original Traceback"):  # a DataLoader worker's, quoted in its parent's error
                self._link = "quoted"
        elif stripped.startswith(("The above exception was the direct", "During handling of the above")):
            self._link = "cause" if stripped.startswith("The") else "context"
        elif frame := _FRAME.match(stripped.removeprefix("| ").lstrip()) or _BOXED_FRAME.match(stripped):
            if frame["function"] and ", in " not in stripped and not stripped.startswith("│"):
                return True  # a stack dump, which has no exception to end it
            self._frames = self._frames if self._frames is not None else []
            self._frames[_MAX_FRAMES:] = []
            self._frames.append(Frame(frame["file"], int(frame["line"]), frame["function"] or ""))
            self._expects_source = not stripped.startswith("│") and len(stripped) - frame.end() < 3
        elif not stripped.strip("~") or stripped[0] in "│╭╰" or stripped.startswith(("raise ", "except ")):
            pass  # source lines, which may never have run
        elif self._is_exception(text, stripped := stripped.removeprefix("| "), expects_source):
            return self._finish(stripped, rank, steps)
        else:
            return expects_source or (bool(self._frames) and text.startswith("    "))
        return True

    def interrupt(self) -> None:
        """End any open chain of exceptions, because the run has made progress."""
        self._harmless, self._link = False, None

    def _is_exception(self, text: str, stripped: str, expects_source: bool) -> bool:
        if _NAMED_EXCEPTION.match(stripped):
            return not stripped.startswith("nccl")  # "ncclSystemError:" is a line of the message before it
        return bool(self._frames) and not text.startswith(" ") and bool(_ANY_EXCEPTION.match(stripped))

    def _finish(self, text: str, rank: int | None, steps: int) -> Incident | bool:
        previous, link, harmless = self._previous, self._link, self._harmless
        frames = self._frames or []
        self._frames, self._link, self._harmless = None, None, False
        if harmless or any(frame.function == "_exit_barrier" for frame in frames):
            self._previous = None
            return True
        incident = Incident(IncidentKind.EXCEPTION, [text], rank, steps, frames)
        if previous and link == "quoted":
            incident.frames = [*previous.frames[:1], *frames]
        if previous and link:
            incident.earlier, incident.caused_by_earlier = previous, link != "context"
        elif previous and not frames and previous.lines[0] == text:
            incident.frames = previous.frames  # two ranks without prefixes printed their frames in turns
        self._previous = incident
        return incident
