"""Reads how processes ended from the messages of torchrun, accelerate, DeepSpeed, Python and the shell."""

import dataclasses
import re
import signal

from qlorajob.diagnosis.incidents import ProcessExit

_FIRST_FAILURE = re.compile(r"failed \(exitcode: (?P<code>-?\d{1,4})\)(?: local_rank: (?P<local_rank>\d{1,4}))?")
_TABLE_RANK = re.compile(r"rank\s*: (\d{1,6}) \(local_rank: (\d{1,4})\)")
_TABLE_CODE = re.compile(r"exitcode\s*: (-?\d{1,4})")
_CODE = re.compile(
    r"(?:exits with return code =|returned non-zero exit status|terminated with exit code"
    r"|[Ee]xited with (?:exit )?code) (-?\d{1,4})"
)
_SIGNAL_NAME = re.compile(
    r"(?:died with <Signals\.|terminated with signal |Signal \d+ \(|Received (?:Signals\.)?)(SIG[A-Z]+)"
)
_SIGNAL_NUMBER = re.compile(r"(?:got signal:|exited on signal|Received(?= \d+ death signal)) (\d{1,2})")
_SHELL = re.compile(
    r"(?:\S+: line \d+: +\d+ |Fatal Python error: |srun: error: \S+ tasks? [\d,-]+: )?"
    r"(Killed|Segmentation fault|Bus error|Aborted|Illegal instruction|Floating[ -]point exception|Terminated)"
    r"(?:$| +\(core dumped\)| {2,}\S)"
)
_SHELL_SIGNALS = {"Kil": 9, "Seg": 11, "Bus": 7, "Abo": 6, "Ill": 4, "Flo": 8, "Ter": 15}
_SUMMARY_NOISE = re.compile(
    r"[=-]{5,}$|\S+ FAILED$|Failures:|<NO_OTHER_FAILURES>|\[\d+\]:$|(?:time|host|error_file)\s*:|traceback : To enable"
    r"|.*Sending process \d+ closing signal"
)


class ExitReader:
    """Collects the failed exits that a log mentions, a line at a time."""

    def __init__(self) -> None:
        self.exits: list[ProcessExit] = []
        self.launcher_killed_ranks = False
        self.has_launcher = False
        """True once torchrun has spoken, so that the source of these lines runs ranks of its own."""
        self._in_root_cause = True
        self._table_rank: int | None = None
        self._first_global_rank: int | None = None
        self._local_ranks: dict[int, int] = {}

    def take(self, text: str, rank: int | None, time: float | None) -> bool:
        """Read one line, and return whether it belongs to a launcher's summary."""
        if text.startswith(("Failures:", "Root Cause (first", "Other Failures:")):
            self._in_root_cause = text.startswith("Root")
        elif "forcefully exiting via" in text:
            self.launcher_killed_ranks = True
        elif "Killing subprocess" in text:
            self._add(ProcessExit(1, text, first=False, time=time))
        elif match := _TABLE_RANK.match(text):
            self.has_launcher, self._table_rank = True, int(match[1])
            self._first_global_rank = int(match[1]) - int(match[2])
        elif match := _TABLE_CODE.match(text):
            self._add(ProcessExit(int(match[1]), text, self._table_rank, self._in_root_cause, time))
        elif match := _FIRST_FAILURE.search(text):
            self.has_launcher = True
            self._local_ranks |= {len(self.exits): int(match["local_rank"])} if match["local_rank"] else {}
            self._add(ProcessExit(int(match["code"]), text[match.start() :], time=time))
        elif (code := _code_in(text)) is not None:
            listed = text.startswith("traceback")
            first = self._in_root_cause or not listed
            self._add(ProcessExit(code, text, self._table_rank if listed else rank, first, time))
        else:
            return bool(_SUMMARY_NOISE.match(text))
        return True

    def finish(self) -> list[ProcessExit]:
        """Return the exits with global ranks. torchrun gives the global rank only in its closing table."""
        if self._first_global_rank is not None:
            for index, local_rank in self._local_ranks.items():
                if index < len(self.exits):
                    self.exits[index] = dataclasses.replace(
                        self.exits[index], rank=self._first_global_rank + local_rank
                    )
        return self.exits

    def _add(self, ending: ProcessExit) -> None:
        if ending.code:
            self.exits.append(ending)


def _code_in(text: str) -> int | None:
    """Return the exit code that a line reports, which is negative for a signal."""
    if match := _SHELL.match(text):
        return -_SHELL_SIGNALS[match[1][:3]]
    if "ignal" in text or "SIG" in text:
        if (match := _SIGNAL_NAME.search(text)) and match[1] in signal.Signals.__members__:
            # "Received SIGTERM" alone comes from a script's own handler, and the script may well go on.
            return -signal.Signals[match[1]] if "Received" not in match[0] or "death" in text else None
        if match := _SIGNAL_NUMBER.search(text):
            return -int(match[1])
    # A failed build or download is also a command with an exit status.
    if "xit" in text and (match := _CODE.search(text)) and ("Command" not in text or "python" in text):
        return int(match[1])
    return None
