"""Pod logs as the stack prints them."""

import json

from qlorajob.diagnosis import log, transcoding, verdict
from qlorajob.diagnosis.pods import Pod

SITE = "/opt/venv/lib/python3.11/site-packages"
STEPS = [f"{{'loss': {2 - step / 10:.2f}, 'epoch': 0.{step}}}" for step in range(1, 7)]
PEER_LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.244.1.7]:45229."
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1.10 GiB free."


def traceback(message, rank=None, raised_in=f"{SITE}/transformers/trainer.py:train", entry="<module>"):
    lines = ["Traceback (most recent call last):", f'  File "/code/train.py", line 7, in {entry}', "    main()"]
    if raised_in:
        file, _, function = raised_in.partition(":")
        lines += [f'  File "{file}", line 99, in {function}', "    return work()", "           ^^^^^^"]
    return [line if rank is None else f"[rank{rank}]: {line}" for line in [*lines, *message.split("\n")]]


def launcher_summary(rank=0, code=1, at="05:41:28"):
    return [
        f"E1225 {at}.000000 7 api.py:1002] failed (exitcode: {code}) local_rank: 0 (pid: 21) of binary: python3",
        *traceback(
            "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", None, f"{SITE}/torch/api.py:go"
        ),
        "train.py FAILED",
        "Root Cause (first observed failure):",
        f"  rank      : {rank} (local_rank: 0)",
        f"  exitcode  : {code} (pid: 21)",
    ]


def crashed(message, rank=0, **options):
    return [*STEPS, *traceback(message, rank, **options), *launcher_summary(rank)]


def record(kind, **fields):
    return "\x1e" + json.dumps({"qlorajob": 1, "kind": kind, **fields})


def read(lines):
    return log.read(transcoding.to_utf8([lines]) if isinstance(lines, bytes) else ["\n".join(lines).encode()])


def failure_in(*logs):
    found = verdict.diagnose_saved([Pod(f"pod{index}", index, log=read(lines)) for index, lines in enumerate(logs)])
    return found and verdict.failure(found, verdict.JobFacts())


def reason_in(*logs):
    failure = failure_in(*logs)
    return failure and failure.reason
