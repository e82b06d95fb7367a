"""Reassembles Python tracebacks from a log's lines, whether they are plain, rich's or a notebook's."""

import re

from qlorajob.diagnosis.incidents import Incident, IncidentKind
from qlorajob_supervisor.stacks import Frame

_HEADER = re.compile(r"Traceback \(most recent call last\)")
_FRAMES = (
    re.compile(r'(?:\| +)?File "(?P<file>[^"]{1,500})", line (?P<line>\d{1,9})(?:,? in (?P<function>\S+))?'),
    re.compile(r"│ *(?P<file>[^\s│❱]{1,500}):(?P<line>\d{1,9}) in(?: (?P<function>[^\s│]+))?"),
    re.compile(r'File (?P<file>[^\s"]{1,500}):(?P<line>\d{1,9})(?:, in (?:\w+\.)*(?P<function>[\w<>]+))?'),
    re.compile(r"(?P<file>Cell In ?\[\d+\]), line (?P<line>\d{1,9})(?:, in (?:\w+\.)*(?P<function>\w+))?"),
    re.compile(r"(?P<file>/\S{1,500}\.py|<ipython-input-\S+>) in (?P<function>\w+|<[^>]+>)\((?P<line>)"),
)
_MARKED_SOURCE = re.compile(r"(?:-+> *|│ *❱ *)(\d{1,9})[ │]*(.*)")
_NAMED_EXCEPTION = re.compile(r"(?:[A-Za-z_][\w.]{0,160})?(?:Error|Exception|Interrupt)(?<!^Error) ?(?::|$)")
_ANY_EXCEPTION = re.compile(
    r"(?:(?:[a-z_]\w{0,60}\.){0,9}_?[A-Z][A-Za-z\d]{2,60}(?<!Warning)(?:\(\w+\))?|\w+\.(?:\w*error|timeout))(?::|$)"
)
_HARMLESS_NEXT = re.compile(r"Exception ignored|--- Logging error ---|Error waiting on exit barrier|Error in atexit")
_CARETS = re.compile(r"\^+")
_MAX_FRAMES = 200
_MESSAGE_LINES = 4


class TracebackAssembler:
    """Reads one rank's lines, and returns each exception with its frames and its chain."""

    def __init__(self) -> None:
        self.crash_stack: list[Frame] = []
        """The stack that faulthandler printed for a fatal signal."""
        self._in_crash = False
        self._frames: list[Frame] | None = None
        self._expects_source = False
        self._source_line = ""
        self._unfinished: Incident | None = None
        self._harmless = False
        self._previous: Incident | None = None
        self._link: str | None = None

    def take(self, text: str, rank: int | None, steps: int) -> Incident | bool:
        """Return the exception that `text` completes, or else whether `text` is some other part of a traceback."""
        stripped = (_CARETS.sub("", text) if "^" in text else text).strip()
        expects_source, self._expects_source = self._expects_source, False
        self._follow_crash(stripped)
        if _HARMLESS_NEXT.search(stripped):
            self._harmless = True
        elif _HEADER.search(stripped):
            self._frames, self._unfinished = [], Incident(IncidentKind.EXCEPTION, [], rank, steps)
            if stripped.startswith("Original Traceback"):  # a DataLoader worker's, quoted in its parent's error
                self._link = "quoted"
        elif stripped.startswith(("The above exception was the direct", "During handling of the above")):
            self._link = "cause" if stripped.startswith("The") else "context"
        elif frame := next(filter(None, (pattern.match(stripped) for pattern in _FRAMES)), None):
            self._take_frame(frame, stripped)
        elif self._frames and (marked := _MARKED_SOURCE.match(stripped)):
            self._frames[-1], self._source_line = self._frames[-1]._replace(line=int(marked[1])), marked[2].strip(" │")
        elif not stripped.strip("~") or stripped[0] in "│╭╰" or stripped.startswith(("raise ", "except ")):
            self._source_line = stripped if expects_source else self._source_line  # the others may never have run
        elif self._is_exception(text, stripped := stripped.removeprefix("| ")):
            return self._finish(stripped, rank, steps)
        else:
            if expects_source and text.startswith(" "):
                self._source_line = stripped.lstrip()
            elif self._unfinished and len(self._unfinished.lines) < _MESSAGE_LINES:
                self._unfinished.lines.append(stripped)
            return text.startswith(" " if expects_source else "    ") and bool(self._frames)
        return True

    def interrupt(self) -> None:
        """End any open chain of exceptions, because the run has made progress."""
        self._harmless, self._link = False, None

    def unfinished(self) -> Incident | None:
        """Return the traceback that the log ends in, if its exception's name is missing or was garbled by another."""
        if self._harmless or not (self._unfinished and self._frames) or self._frames[0].function != "<module>":
            return None
        first, *rest = self._unfinished.lines or ["the traceback is cut off"]
        self._unfinished.lines, self._unfinished.frames = [f"Error: {first}", *rest], self._frames
        return self._unfinished

    def _follow_crash(self, stripped: str) -> None:
        """faulthandler prints the thread that crashed after its first line, and any others after that."""
        if stripped.startswith("Fatal Python error"):
            self._in_crash = not self.crash_stack
        elif self.crash_stack and not stripped.startswith("File "):
            self._in_crash = False

    def _take_frame(self, match: re.Match[str], stripped: str) -> None:
        is_plain = 'File "' in stripped[:12]
        function = match["function"] or ("" if is_plain or self._frames else "<module>")
        frame = Frame(match["file"], int(match["line"] or 0), "<module>" if function.startswith("<cell") else function)
        if is_plain and match["function"] and ", in " not in stripped:  # a stack dump, with no exception to end it
            self.crash_stack[:0] = [frame] * (self._in_crash and len(self.crash_stack) < _MAX_FRAMES)
            return
        self._frames, self._source_line = [*(self._frames or [])[:_MAX_FRAMES], frame], ""
        self._expects_source = is_plain and len(stripped) - match.end() < 3
        if self._unfinished:
            self._unfinished.lines.clear()

    def _is_exception(self, text: str, stripped: str) -> bool:
        if _NAMED_EXCEPTION.match(stripped):
            return not stripped.startswith("nccl")  # "ncclSystemError:" is a line of the message before it
        return bool(self._frames) and not text.startswith(" ") and bool(_ANY_EXCEPTION.match(stripped))

    def _finish(self, text: str, rank: int | None, steps: int) -> Incident | bool:
        previous, link, harmless = self._previous, self._link, self._harmless
        frames = self._frames or []
        self._frames, self._link, self._harmless, self._unfinished = None, None, False, None
        if harmless or any(frame.function == "_exit_barrier" for frame in frames):
            self._previous = None
            return True
        incident = Incident(IncidentKind.EXCEPTION, [text], rank, steps, frames)
        incident.source_line = self._source_line if frames else ""
        if previous and link == "quoted":
            incident.frames = [*previous.frames[:1], *frames]
        if previous and link:
            incident.earlier, incident.caused_by_earlier = previous, link != "context"
        elif previous and not frames and previous.lines[0] == text:
            # Two ranks without prefixes printed their frames in turns.
            incident.frames, incident.source_line = previous.frames, previous.source_line
        self._previous = incident
        return incident
