"""Removes the prefixes that launchers and log collectors put before each line, and reads who printed the line."""

import re
from typing import NamedTuple

_DATE_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
_OFFSET = r"(?:Z|[+-]\d\d:?\d\d)"
_START_OF_AN_ERROR = r"\[rank|\ \ |Traceback|[\w.]{1,120}(?:Error|Exception)\b"
# A stream's name can be any word, so it must look like a name, or stand before something that starts a line.
_AWS_STREAM = rf"[^\s:\[]{{0,200}}[/_-][^\s:]{{0,300}}|[a-z\d][^\s:]{{0,200}}(?=\ (?:{_START_OF_AN_ERROR}))"
_PREFIX = re.compile(
    rf"""
      \[rank\ ?(?P<rank>\d{{1,6}})\](?::\ ?|\ )                                     # torch, and qlorajob logs
    | \[(?P<pod>pod/[^\]\s]{{1,400}}|ranks\ \d+-\d+|[a-z][a-z\d.-]{{0,62}}-\d+-\d+)\]\ ?   # kubectl --prefix
    | (?:{_DATE_TIME}(?:\.\d+)?{_OFFSET}|[A-Z][a-z]{{2}}\ [\ \d]\d\ \d\d:\d\d:\d\d(?:\.\d+)?)
      \ (?P<unit>[\w.-]{{1,255}}\ (?:[\w.@/-]{{1,255}}\[\d+\]|kernel)):(?:\ |$)     # journald
    | {_DATE_TIME}(?:\.\d+)?{_OFFSET}\ (?P<labels>\{{(?:\w+="[^"]*",?\ ?)*\}})(?:\ +(?=\[rank)|\ |$)     # logcli
    | {_DATE_TIME}(?:\.\d{{6}})?\+00:00
      \ (?P<stream>{_AWS_STREAM})(?:\ |$)                                           # aws logs tail
    | {_DATE_TIME}(?:\.\d+)?{_OFFSET}?(?:\ std(?:out|err)\ [FP])?(?:\ |\t|$)
    | \d{{4}}-\d\d-\d\d\ \d\d:\d\d:\d\d(?:[.,]\d+)?(?:\ |\t)(?={_START_OF_AN_ERROR})
    | \[default\d{{1,3}}\]:                                                         # torchrun --tee
    | \[\d+,(?P<mpi_rank>\d{{1,6}})\]<std(?:out|err)>:
    | \((?:\w{{1,40}}\ )?pid=\d+[^)]{{0,80}}\)\ ?                                   # Ray
    | ^\ {{0,4}}(?P<task>\d{{1,5}}):(?:\ |$)                                        # srun --label
    | ^(?P<service>[a-z][\w.-]{{0,100}})\ +\|(?:\ |$)                               # docker compose
    | (?P<host>(?:worker|node|host|gpu)[\w.-]{{0,40}}\d|\d+\.\d+\.\d+\.\d+):\       # pdsh
    """,
    re.VERBOSE,
)
_SOURCES = ("task", "service", "pod", "unit", "labels", "stream", "host")
_STREAM_LABEL = re.compile(r'\b(?:stream|level|detected_level)="[^"]*",? ?')


class Speaker(NamedTuple):
    """Who printed a line, as far as its prefixes say."""

    rank: int | None = None
    source: str | None = None
    """The pod, container, host or Slurm task, in a log that merges several."""

    @property
    def task(self) -> int | None:
        return int(self.source) if self.source and self.source.isdecimal() else None


NOBODY = Speaker()


def split(text: str, speaker: Speaker = NOBODY) -> tuple[str, Speaker]:
    """Return a line without its prefixes, and who they say printed it."""
    position = 0
    while prefix := _PREFIX.match(text, position):
        position = prefix.end()
        if prefix.lastgroup in ("rank", "mpi_rank"):
            speaker = Speaker(int(prefix[prefix.lastgroup]), speaker.source)
        elif prefix.lastgroup in _SOURCES and speaker.source is None:
            speaker = Speaker(speaker.rank, _STREAM_LABEL.sub("", prefix[prefix.lastgroup]))
    return text[position:], speaker
