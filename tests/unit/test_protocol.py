"""The records and messages between a rank, its supervisor and the operator."""

import dataclasses
import json
import socket
import typing

import pytest
import yaml

from qlorajob.api import status
from qlorajob.diagnosis.records import parse
from qlorajob_supervisor.in_rank import errors
from qlorajob_supervisor.protocol import channel, messages, records
from qlorajob_supervisor.stacks import Frame
from tests.support import logs

FRAME = {"file": "/code/train.py", "line": 7, "function": "main", "code": "work()"}
RANK = {"rank": 1, "steps": 3, "ended": False, "waiting": True, "stack": [FRAME]}
PROGRESS = records.ProgressRecord(
    step=0, total_steps=9, micro_batch_tokens=512, optimisations_dropped=[records.DroppedFastPath("packing", "why")]
)
PROGRESS_FIELDS = {
    "step": 0,
    "totalSteps": 9,
    "microBatchTokens": 512,
    "optimisationsDropped": [{"name": "packing", "reason": "why"}],
}
COLLECTIVE, POSITION = records.Collective(4, "barrier", "", False, True), records.Position("training", 2, ["a line 1"])
COLLECTIVE_FIELDS = {"number": 4, "name": "barrier", "sizes": "", "finished": False, "isRoutine": True}
POSITION_FIELDS = {"phase": "training", "step": 2, "rows": ["a line 1"]}
ENDED = {
    "ended": True,
    "waiting": False,
    "stack": [],
    "collective": COLLECTIVE_FIELDS,
    "position": POSITION_FIELDS,
    "gpu": "0",
}
RECORDS = [
    (PROGRESS, "progress", PROGRESS_FIELDS),
    (records.CompleteRecord(eval_loss_after=1.5, rows_read=0), "complete", {"evalLossAfter": 1.5, "rowsRead": 0}),
    (records.WarningsRecord(warnings=["In 1 of 2 rows"]), "warnings", {"warnings": ["In 1 of 2 rows"]}),
    (records.StopRecord(why="signal", signal=15), "stop", {"why": "signal", "signal": 15}),
    (records.ErrorRecord(lines=["E: é"], reason="DiskFull"), "error", {"lines": ["E: é"], "reason": "DiskFull"}),
    (records.DownloadRecord(size_bytes=140 * 10**9), "download", {"sizeBytes": 140 * 10**9}),
    (records.ExcerptRecord(lines=["a"], time=1.5), "excerpt", {"lines": ["a"], "time": 1.5}),
    (
        records.IdleRecord(seconds=10, ranks=[records.RankSnapshot(**RANK | {"stack": [records.SourceLine(**FRAME)]})]),
        "idle",
        {"seconds": 10, "timedOut": False, "afterError": False, "ranks": [RANK]},
    ),
    (
        records.EndRecord(
            how="vanished",
            out_of_memory=False,
            state=records.RankSnapshot(1, 3, True, False, [], COLLECTIVE, POSITION, "0"),
        ),
        "end",
        {"how": "vanished", "outOfMemory": False, "state": RANK | ENDED},
    ),
    (
        records.LibrariesRecord(versions={"a_b": "1"}, unmet=[records.UnmetRequirement("a_b", "c", ">2")]),
        "libraries",
        {"versions": {"a_b": "1"}, "unmet": [{"package": "a_b", "needs": "c", "specifier": ">2"}]},
    ),
    (records.ActiveRecord(), "active", {}),
    (records.KilledRecord(killed=[2]), "killed", {"killed": [2]}),
    (records.GuardRecord(corrections=["DeviceBound"]), "guard", {"corrections": ["DeviceBound"]}),
    (records.ExitRecord(code=0, rank=0, repeated=True), "exit", {"code": 0, "rank": 0, "repeated": True}),
]
MESSAGES = [
    *RECORDS[:6],
    (
        messages.Heartbeat(5, 1, 2, [Frame("a.py", 1, "f")], in_collective=False),
        "beat",
        {"thread": 5, "steps": 1, "work": 2, "stack": [["a.py", 1, "f"]], "inCollective": False},
    ),
    (messages.SavesOnStop(), "saves-on-stop", {}),
    (messages.CorrectionMade("DeviceBound"), "correction", {"name": "DeviceBound"}),
    (messages.RankEnded(failed=False), "ended", {"failed": False}),
    (
        messages.RankEnded(False, [], 3, COLLECTIVE),
        "ended",
        {"failed": False, "stack": [], "steps": 3, "collective": COLLECTIVE_FIELDS},
    ),
    (POSITION, "position", POSITION_FIELDS),
]


@pytest.mark.parametrize(("record", "kind", "fields"), RECORDS)
def test_a_record_is_written_in_version_1_and_read_back_as_its_class(record, kind, fields):
    line = records.encode(record).decode()
    assert (line[0], json.loads(line[1:])) == ("\x1e", {"qlorajob": 1, "kind": kind, **fields})
    assert parse(line) == parse(logs.record(kind, **fields, fromALaterRelease=-1)) == record


def test_every_kind_of_record_has_a_case():
    assert {type(record) for record, *_ in RECORDS} == set(records.Record.__subclasses__())


@pytest.mark.parametrize(("message", "kind", "fields"), MESSAGES)
def test_a_message_reaches_the_supervisor_in_version_1(message, kind, fields, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    monkeypatch.setenv(channel.STATE_VARIABLE, ".")
    monkeypatch.setenv("RANK", "3")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
        inbox.bind(channel.SOCKET_FILE)
        channel.send(message)
        datagram = inbox.recv(2**16)
    delivery = channel.decode(datagram)
    assert json.loads(datagram) == {"kind": kind, "rank": 3, "pid": delivery.pid, **fields}
    assert delivery.message == (dataclasses.replace(message, rank=3) if hasattr(message, "rank") else message)


@pytest.mark.parametrize("datagram", [b"\xff", b"[]", b'{"kind": "new", "rank": 0, "pid": 1}', b'{"kind": "ended"}'])
def test_the_supervisor_ignores_a_message_that_it_cannot_read(datagram):
    assert channel.decode(datagram) is None


@pytest.mark.parametrize(
    "line",
    [
        "\x1e{",
        "\x1e[1]",
        '\x1e{"kind": "active"}',
        '\x1e{"qlorajob": 2, "kind": "active"}',
        logs.record("new"),
        logs.record(["progress"]),
        logs.record("progress", step=-1),
        logs.record("progress", step=2**31),
        logs.record("progress", step="many"),
        logs.record("progress", step=1.5),
        logs.record("progress", step=1, longestExampleTokens=-1),
        logs.record("progress", step=1, loss=float("nan")),
        logs.record("progress", optimisationsDropped=[{"name": "packing"}]),
        logs.record("complete", evalLossAfter=float("inf")),
        logs.record("idle", ranks=[RANK | {"rank": -1}]),
        logs.record("idle", ranks=[RANK | {"stack": [{"file": 1}]}]),
        logs.record("killed", killed=[2**31]),
        logs.record("guard", corrections=["Anything"]),
        logs.record("error", lines="one"),
        logs.record("error", lines=["\ud800"]),
    ],
)
def test_a_malformed_record_is_ignored(line):
    assert parse(line) is None


def test_the_records_hold_what_the_status_takes_from_them():
    def names(cls):
        return {field.name for field in dataclasses.fields(cls)}

    assert names(records.CompleteRecord) - names(records.Record) == status.Result.model_fields.keys()
    assert names(records.ProgressRecord) >= status.Progress.model_fields.keys()
    assert typing.get_args(records.CorrectionName) == typing.get_args(status.Correction)


@pytest.mark.parametrize(
    ("mistake", "package"),
    [
        (lambda: yaml.safe_load("", fast=True), "yaml"),
        (lambda: yaml.SafeLoader("", fast=True), "yaml"),
        (lambda: yaml.SafeLoader("").fast, "yaml"),
        (lambda: yaml.fast, "yaml"),
        (lambda: json.fast, None),
        (lambda: "".fast, None),
        (lambda: logs.read([], fast=True), None),
    ],
)
def test_an_error_names_the_installed_package_that_lacks_what_it_asked_for(mistake, package):
    with pytest.raises((AttributeError, TypeError)) as caught:
        mistake()
    assert errors.describe(caught.value).counterpart == package


@pytest.mark.parametrize(("module", "reason"), [("qlorajob_supervisor.channel", "DiskFull"), ("train", None)])
def test_a_reason_is_taken_from_any_releases_diagnosed_and_from_no_other_class(module, reason):
    lookalike = type("Diagnosed", (Exception,), {"__module__": module, "reason": "DiskFull"})
    assert errors.describe(lookalike("full")).reason == reason
