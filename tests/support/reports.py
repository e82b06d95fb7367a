"""Reports of any size and kind, without a training."""

import math

from qlorajob.api.report import Report
from tests.support import jobs

RELEASED = jobs.ROOT / "tests/support/released/training/out/output"
SETTINGS = {"model.uri": "hf://acme/base", "training.learningRate": 0.0002, "training.seed": 42, "lora.rank": 16}


def attempt(number=1, from_step=0, last_step=100, seconds=1800, outcome="finished", ranks=8, **changes):
    figures = {"number": number, "fromStep": from_step, "lastStep": last_step, "seconds": seconds, "ranks": ranks}
    return {"job": "job", "outcome": outcome, "device": "cuda", "gpus": {"NVIDIA L4": ranks}, **figures, **changes}


def report(job="job", loss=1.0, steps=100, **changes):
    """Both losses fall from 3 to `loss`. A change to None removes a key."""

    def at(step):
        return (loss or 1) + (3 - (loss or 1)) * (1 - step / steps) * math.exp(-5 * step / steps)

    evaluated = sorted({math.ceil(steps * part / 5) for part in range(1, 6)}) if loss else []
    fields = jobs.report_in(RELEASED) | {
        "job": job,
        "model": "acme/base",
        "device": "cuda",
        "worldSize": 8,
        "settings": SETTINGS,
        "heldOutDigest": "same",
        "attempts": [attempt(last_step=steps)],
        "losses": [at(step) for step in range(1, steps + 1)],
        "evaluations": [{"step": step, "loss": at(step)} for step in evaluated],
        "evalLossBefore": loss and 3.0,
        "evalLossAfter": loss,
        "lengths": {"binWidth": 10, "counts": [0, 5000, 300, 0, 1], "median": 15, "longest": 44},
    }
    return Report.model_validate(jobs.merged(fields, changes))


def write(folder, found):
    folder.mkdir()
    (folder / "report.json").write_text(found.model_dump_json(by_alias=True))
    return folder
