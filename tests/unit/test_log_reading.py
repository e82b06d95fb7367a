"""The structure of a log, and the verdict across several."""

import io
import itertools
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.diagnosis import log, skim, transcoding
from qlorajob.diagnosis.redaction import clean
from qlorajob_supervisor.relay import Relay
from tests.support import logs
from tests.support.logs import (
    OUT_OF_MEMORY,
    PEER_LOST,
    STEPS,
    crashed,
    failure_in,
    launcher_summary,
    reason_in,
    traceback,
)
from tests.unit.test_causes import EXCEPTIONS

CAUSED = "\nThe above exception was the direct cause of the following exception:\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n"
SLURM = "slurmstepd: error: *** JOB 81 ON gpu-7 CANCELLED AT 2026-12-25T05:41:00"
NOISE = [
    "cuda/__init__.py:129: UserWarning: CUDA initialization: Unexpected error from cudaGetDeviceCount()",
    "[W1225 05:30:18.425 socket.cpp:464] [c10d] The server socket has failed to listen on [::]:29500 (errno: 97).",
    "host:61:61 [0] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file: No such file or directory",
    "[2026-12-25 05:30:18,425] [INFO] [loss_scaler.py:188] [deepspeed] OVERFLOW! Rank 0 Skipping step.",
    "'(ReadTimeoutError(\"HTTPSConnectionPool(host='x', port=443)\"))' thrown while requesting HEAD. Retrying in 1s",
    "Sample 3: what should I do when CUDA out of memory appears?",
    "Loading weights: 100%|██████████| 21/21 [00:00<00:00, 831.14it/s]",
    "",
]


def boxed(message):
    rows = ["/code/train.py:7 in <module>", "❱ 7 │ main()", "  8 │ raise OSError('No space left on device')"]
    rows += [f"{logs.SITE}/transformers/trainer.py:99 in train"]
    top = "╭" + " Traceback (most recent call last) ".center(90, "─") + "╮"
    return [top, *(f"│ {row:<88} │" for row in rows), "╰" + "─" * 90 + "╯", *textwrap.wrap(message, 70)]


def joined(lines, template="{}\n"):
    return "".join(map(template.format, lines))


def logcli(lines):
    return [f'2026-12-25T05:{n // 60:02}:{n % 60:02}Z {{pod="a-1", stream="stderr"}} {x}' for n, x in enumerate(lines)]


CRI = "2026-12-25T05:41:00.123456789Z stderr"
SHAPES = {
    "plain": lambda lines: joined(lines).encode(),
    "crlf with a BOM": lambda lines: joined(lines, "{}\r\n").encode("utf-8-sig"),
    "utf-16": lambda lines: joined(lines, "{}\r\n").encode("utf-16"),
    "utf-16 without a BOM": lambda lines: joined(lines).encode("utf-16-be"),
    "utf-32": lambda lines: joined(lines).encode("utf-32"),
    "a cut first character": lambda lines: "█\n".encode()[1:] + joined(lines).encode(),
    "broken bytes": lambda lines: b"\xff\xc3\x28 \x80\n" + joined(lines).encode() + b"\xe2\x94",
    "coloured": lambda lines: joined(lines, "\x1b[1;31m{}\x1b[0m\n").encode(),
    "kubectl": lambda lines: joined(lines, "[pod/a-1/trainer] 2026-12-25T05:41:00.123456789Z {}\n").encode(),
    "container runtime": lambda lines: joined(lines, "2026-12-25T05:41:00.1+01:00 stderr F {}\n").encode(),
    "docker": lambda lines: joined(json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in lines).encode(),
    "split by the runtime": lambda lines: joined(
        f"{CRI} {tag} {part}" for line in lines for tag, part in (("P", line[:5]), ("P", line[5:30]), ("F", line[30:]))
    ).encode(),
    "srun": lambda lines: joined(lines, " 3: {}\n").encode(),
    "compose": lambda lines: joined(lines, "trainer-1  | {}\n").encode(),
    "compose with times": lambda lines: joined(lines, "ft_trainer_1 | 2026-12-25T05:41:00.123456789Z {}\n").encode(),
    "journald": lambda lines: joined(lines, "Dec  5 05:41:00 gpu-7 python3[812]: {}\n").encode(),
    "journald iso": lambda lines: joined(lines, "2026-12-25T05:41:00+00:00 gpu7 train.sh[812]: {}\n").encode(),
    "journald json": lambda lines: joined(json.dumps({"_PID": "8", "MESSAGE": line}) for line in lines).encode(),
    "aws": lambda lines: joined(lines, "2026-12-25T05:41:00.123000+00:00 job/algo-1-1766641260 {}\n").encode(),
    "aws short": lambda lines: joined(lines, "2026-12-25T05:41:00 {}\n").encode(),
    "logcli forward": lambda lines: joined(logcli(lines)).encode(),
    "logcli": lambda lines: joined(reversed(logcli(lines))).encode(),
    "qlorajob run": lambda lines: joined(lines, "[my-job-1-0] {}\n").encode(),
    "after a bar": lambda lines: joined(lines, "\r  5%|▌  | 3/60 [00:03<00:57,  1.0it/s]{}\n").encode(),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "lines", [crashed(OUT_OF_MEMORY, 1), crashed("KeyError: 'x'", 1, raised_in=None), launcher_summary(1, -9)]
)
def test_the_way_a_log_was_saved_changes_nothing(shape, lines):
    from_the_bar = {"step", "phase"} if shape == "after a bar" else None
    saved, clean_log = (failure_in(each).model_dump(exclude=from_the_bar) for each in (SHAPES[shape](lines), lines))
    assert saved == clean_log


@pytest.mark.parametrize(
    "start",
    [
        b"\x96\x88",
        b"caf\xe9 \xff\n",
        b"plain\n" * 5000,
        b"\x1b[0m\x1b[1m.\n" * 500,
        b"\x00" * 3000 + b"\n",
        b'<html><meta charset="utf-16"> or <meta charset="koi8-r">\n',
        b"C+-x +AGEAYg- ~{<:Ky2;S{#~}\n",
        b"%PDF-1.4\n",
    ],
    ids=lambda start: str(start[:12]),
)
def test_a_utf_8_log_keeps_its_records_and_its_boxes_however_it_starts(start):
    lines = [logs.record("progress", step=3), *boxed("ValueError: не число"), logs.record("exit", code=1)]
    clean_log, saved = logs.read(lines), logs.read(start + b"\n" + joined(lines).encode())
    assert len(saved.records) == 2
    assert (saved.records, saved.incidents[-1]) == (clean_log.records, clean_log.incidents[-1])


@given(st.sampled_from(EXCEPTIONS[:-3]), st.sampled_from(list(SHAPES)), st.booleans(), st.data())
def test_noise_pod_order_and_shape_never_change_a_verdict(case, shape, in_a_box, data):
    reason, message = case
    noise = st.lists(st.sampled_from(NOISE), max_size=4)
    error = boxed(message) if in_a_box else traceback(message, 2)
    endings = [traceback(PEER_LOST, 0), traceback(PEER_LOST, 1), error]
    pods = [
        [*data.draw(noise), *STEPS, *data.draw(noise), *lines, *launcher_summary(n), *data.draw(noise)]
        for n, lines in enumerate(endings)
    ]
    order = data.draw(st.permutations(range(3)))
    failure = failure_in(*(SHAPES[shape](pods[index]) for index in order))
    assert (failure.reason, failure.rank, failure.pod) == (reason, 2, f"pod{order.index(2)}")


FRAGMENTS = [
    *crashed(OUT_OF_MEMORY),
    *boxed(PEER_LOST),
    CAUSED,
    logs.record("idle", seconds=5, timedOut=True),
    "\x1e{",
    "\r",
]
FRAGMENTS += [
    logs.record("error"),
    logs.record("stop", why="signal"),
    logs.record("exit", code=9),
    "loss: nan",
    "exitcode: -0",
]


@given(
    st.lists(st.sampled_from([text.encode() for text in FRAGMENTS]) | st.binary(max_size=20), max_size=30),
    st.sampled_from([b"\n", b"", b" "]),
)
def test_no_input_crashes_it_or_gives_an_unprintable_status(parts, separator):
    failure = failure_in(separator.join(parts))
    assert failure is None or all(
        text.isprintable() and len(text) <= 501 for text in (failure.message, *failure.evidence)
    )


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (NOISE, None),
        ([*traceback(OUT_OF_MEMORY), *STEPS], None),
        ([*traceback(OUT_OF_MEMORY), *STEPS, *launcher_summary()], "Unknown"),
        ([*traceback(OUT_OF_MEMORY, 1), STEPS[0], *traceback(PEER_LOST, 0), *launcher_summary()], "GpuOutOfMemory"),
        ([*traceback("ImportError: x"), *traceback("KeyError: 1", raised_in=None)], "UserCodeError"),
        ([*traceback("ImportError: x", entry="probe"), *traceback(PEER_LOST, 0)], "PeerLost"),
        ([*STEPS, "Exception ignored in: <function __del__>", *traceback("AttributeError: x")], None),
        (traceback("torch.distributed.DistNetworkError: x", raised_in=f"{logs.SITE}/api.py:_exit_barrier"), None),
        (
            [*traceback("HTTPError: 403 Forbidden"), CAUSED, *traceback("OSError: We couldn't connect to it")],
            "HubAccessDenied",
        ),
        ([*traceback("ImportError: x"), DURING, *traceback("KeyError: 1", raised_in=None)], "UserCodeError"),
        ([*traceback(OUT_OF_MEMORY), DURING, *traceback("NameError: x", raised_in=None)], "GpuOutOfMemory"),
        (
            [
                *traceback("KeyError: Caught KeyError in DataLoader worker"),
                "Original Traceback (most recent call last):",
                *traceback("KeyError: 1", raised_in=None, entry="loop")[1:],
            ],
            "UserCodeError",
        ),
        (boxed("KeyError: 1"), "LibraryError"),
        ([" ".join(traceback(OUT_OF_MEMORY))], "GpuOutOfMemory"),
        (["job died: " + repr("\n".join(traceback("KeyError: 1", raised_in=None)))], "UserCodeError"),
        (
            [
                line
                for pair in zip(traceback(PEER_LOST, 0), traceback("KeyError: 1", 1, "/code/a.py:f"), strict=True)
                for line in pair
            ],
            "UserCodeError",
        ),
        (
            [
                "Loss.cu:250: block: [0,0,0] Assertion `t >= 0 && t < n_classes` failed.",
                *traceback("RuntimeError: CUDA error: device-side assert triggered", 0),
            ],
            "IndexOutOfRange",
        ),
        (
            [
                "[E ProcessGroupNCCL.cpp:632] [Rank 3] Watchdog caught collective operation timeout",
                *launcher_summary(3, -6),
            ],
            "CollectiveTimeout",
        ),
        ([*traceback(PEER_LOST, 0), *launcher_summary(1, -11)], "NativeCrash"),
        (
            [*STEPS, "srun: error: Node failure on gpu-7", "srun: Job step aborted: Waiting up to 32 seconds"],
            "NodeLost",
        ),
        (
            [*STEPS, f"{SLURM} DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***", *traceback(PEER_LOST)],
            "NodeLost",
        ),
        ([*STEPS, f"{SLURM} ***"], "Terminated"),
        ([*STEPS, "srun: error: gpu-7: task 3: Segmentation fault (core dumped)"], "NativeCrash"),
        ([*STEPS, "srun: error: gpu-7: task 3: Exited with exit code 2"], "Unknown"),
        ([*STEPS, "2026-12-25 05:41:00 FATAL the licence server is gone"], "LibraryError"),
        (["2026-12-25 05:41:00 FATAL the licence server is gone", *STEPS], None),
        (["train.py: error: unrecognized arguments: --lr 1"], "InvalidArguments"),
        ([*STEPS, *traceback("KeyError: 1")[:-1]], "LibraryError"),
        ([*traceback("KeyError: 1")[:-1], *STEPS], None),
        ([*traceback(": CUDA out of memory.")], "GpuOutOfMemory"),
        (["qlorajob: rank 0 failed with DiskFull: it is", logs.record("exit", code=1)], "Unknown"),
        (["run.sh: line 3:    77 Killed                  python train.py"], "HostOutOfMemory"),
        (["{'loss': '0', 'grad_norm': 'nan'}"] * 2, "LossDiverged"),
        (["{'loss': '2.1', 'grad_norm': 'nan'}"] * 2, None),
        (["{'loss': nan}", *STEPS], None),
        ([*traceback(PEER_LOST, 0), *launcher_summary(1, -6)], "NativeCrash"),
        ([*traceback(OUT_OF_MEMORY, entry="find_batch_size"), "Training finished."], None),
        (["E0000 00:00:17.1 cuda_platform.cc:51] failed call to cuInit: INTERNAL: CUDA error"], None),
    ],
)
def test_structure_comes_before_words(lines, reason):
    assert reason_in(lines) == reason


@pytest.mark.parametrize(("prefix", "rank"), [("{}: ", 2), ("trainer-{}  | ", None), ("[pod/a-{}/trainer] ", None)])
def test_the_interleaved_sources_of_a_merged_log_are_told_apart(prefix, rank):
    errors = [traceback(PEER_LOST), traceback(PEER_LOST), traceback("KeyError: 1", raised_in="/code/data.py:load")]
    merged = [prefix.format(n) + line for lines in zip(*errors, strict=True) for n, line in enumerate(lines)]
    failure = failure_in(merged)
    assert (failure.reason, failure.rank, failure.user_line) == ("UserCodeError", rank, "/code/data.py:99")


def test_a_record_inside_json_counts_only_where_a_collector_has_wrapped_the_whole_log():
    wrapped = [json.dumps({"log": line}) for line in (*STEPS, logs.record("progress", step=9))]
    assert len(logs.read(wrapped).records) == 1
    assert logs.read(["plain", "output", *wrapped]).records == {}
    assert len(logs.read([logs.record("active"), *wrapped]).records) == 1


def test_a_slurm_task_that_runs_a_launcher_is_not_taken_for_a_rank():
    assert failure_in([f"1: {line}" for line in (*traceback(OUT_OF_MEMORY), *launcher_summary(8))]).rank == 8


def test_one_ranks_cause_beats_seven_timeouts():
    pods = [crashed("RuntimeError: Timed out waiting 9ms for recv operation", rank) for rank in range(8)]
    pods[5] = crashed(OUT_OF_MEMORY, 5)
    failure = failure_in(*pods)
    assert (failure.reason, failure.rank) == ("GpuOutOfMemory", 5)


def test_among_equals_the_earlier_wins_and_then_the_lowest_rank():
    def at(time, rank):
        return [*traceback(OUT_OF_MEMORY, rank), *launcher_summary(rank, at=time)]

    assert failure_in(at("05:00:09", 0), at("05:00:01", 3), at("05:00:01", 2)).rank == 2


@pytest.mark.parametrize(("signalled_at", "reason"), [("05:41:00", "Terminated"), ("05:41:50", "PeerLost")])
def test_a_signal_is_the_cause_only_if_it_came_first(signalled_at, reason):
    signalled = [f"W1225 {signalled_at}.000000 7 api.py:753] Received 15 death signal, shutting down workers"]
    assert reason_in(crashed(PEER_LOST), signalled) == reason


@pytest.mark.parametrize(
    "filler", ["{} plain output of no interest at all\n", "step {} RecoverableError: skipped a row\n", "{}"]
)
@pytest.mark.parametrize("survived", [False, True])
def test_an_error_deep_in_a_long_log_is_found_unless_it_was_survived(filler, survived):
    flood = "".join(map(filler.format, range(10**9, 10**9 + 2 * skim.CHUNK_BYTES // len(filler.format(10**9))))) + "\n"
    middle = joined([*traceback(OUT_OF_MEMORY), *(STEPS if survived else [])])
    content = (flood + middle + flood + joined(launcher_summary())).encode()
    assert reason_in(content) == ("Unknown" if survived else "GpuOutOfMemory")


@pytest.mark.parametrize("marked", ["CRITICAL: {}", "FATAL {}", "ERROR {}", "what():  {}", "NVRM: {}", "NCCL WARN {}"])
def test_a_line_that_counts_as_an_error_survives_a_flood_in_the_operator_and_in_the_supervisor(marked):
    line = marked.format("no space left on device")
    flood = b"plain output of no interest\n" * 60_000
    assert reason_in(flood + f"{line}\n".encode() + flood + joined(launcher_summary()).encode()) == "DiskFull"
    relay = Relay(io.BytesIO())
    for output in (f"{line}\n".encode(), flood):
        relay.feed(output)
    assert relay.buried_suspects() == [line]


@pytest.mark.parametrize(
    "handled", ["error in {}" + "." * 900, joined(traceback("KeyError: {}", entry="load"))], ids=["lines", "tracebacks"]
)
def test_a_flood_of_different_handled_errors_does_not_push_out_a_fatal_one(handled):
    words = map("".join, itertools.product("abcdefghijklmnopqrstuvwxyz", repeat=5))
    before, after = (joined(handled.format(next(words)) for _ in range(3000)) for _ in range(2))
    content = before + joined(traceback(OUT_OF_MEMORY)) + after + joined(launcher_summary())
    assert reason_in(content.encode()) == "GpuOutOfMemory"


def test_chunk_boundaries_do_not_matter():
    content = SHAPES["utf-16"](crashed(OUT_OF_MEMORY))
    assert log.read(transcoding.to_utf8(content[at : at + 7] for at in range(0, len(content), 7))) == logs.read(content)


@pytest.mark.parametrize(
    "template",
    [
        "bad token hf_{}",
        "https://me:{}@host/x",
        "https://{}@host/x",
        "GET /f?X-Amz-Signature={}&a=1",
        "Authorization: Bearer {}",
        "AWS_SECRET_ACCESS_KEY={}",
        "{{'api_key': '{}'}}",
        "['train.py', '--hub_token', '{}']",
        "password: {}",
        "sk-{}",
        "aws_secret_access_key = {}",
        "clientSecret={}",
        "PGPASSWORD={} psql",
        "DB_PASS={}",
        "OPENAI_APIKEY={}",
        '{{"password": "a \\" b {}"}}',
        '{{\\"clientSecret\\": \\"{}\\"}}',
        "postgresql://me:a/b@c#{}@db:5432/x",
        "redis://:{}@cache",
    ],
)
def test_credentials_are_redacted(template):
    secret = "Zq3xW8vK1mN5pR7tY9uB2cD4"
    failure = failure_in(crashed(f"ValueError: {template.format(secret)}", raised_in=None))
    assert "[redacted]" in failure.message
    assert secret[:8] not in failure.model_dump_json()


@pytest.mark.parametrize(
    "text",
    [
        "set pad_token=tokenizer.eos_token",
        "in hf_hub_download_to_cache_dir",
        "KeyError: 'token'",
        "https://host:443/org/name@main",
        "if token == eos_id:",
        "max_new_tokens=4096",
    ],
)
def test_ordinary_words_are_not(text):
    assert clean(text, 300) == text
