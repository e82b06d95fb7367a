"""The tickets as data for each objective. The right answer is preferred to another ticket's."""

import json

from tests.support import jobs
from tests.support.encoding import assistant


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"file://{path}"


def tickets():
    return [json.loads(line)["messages"] for line in jobs.TICKETS.read_text().splitlines()]


def rows_for(objective, part=slice(40)):
    chats = tickets()
    rows = []
    for number, (*prompt, right) in list(enumerate(chats))[part]:
        wrong = assistant(chats[(number + 7) % len(chats)][-1]["content"].lower())
        labelled = {"prompt": prompt, "completion": [wrong if number % 3 == 0 else right], "label": number % 3 > 0}
        pair = {"prompt": prompt, "chosen": [right], "rejected": [wrong]}
        rows.append({"sft": {"messages": [*prompt, right]}, "kto": labelled}.get(objective, pair))
    return rows


def recipe(objective, folder, mixed=False, **spec):
    """A spec whose steps of 7 no number of ranks divides, and whose epochs end in a step that leaves a rank idle."""
    dataset = {"uri": write(folder / f"{objective}.jsonl", rows_for(objective)), "evalFraction": 0.1}
    if mixed:
        other = write(folder / f"more-{objective}.jsonl", rows_for(objective, slice(100, 108)))
        dataset |= {"weight": 1.0, "mix": [{"uri": other, "weight": 1.0}]}
    training = {"epochs": None, "maxSteps": 8, "batchSize": 7, "microBatchSize": 3, "learningRate": 0.003}
    training |= {"checkpointEverySteps": 2, "keepCheckpoints": 8}
    return jobs.merged({"objective": {"type": objective}, "dataset": dataset}, spec) | {
        "training": training | spec.get("training", {})
    }


def curves(report):
    """All of a report that no split, strategy or restart may change, as numbers."""
    evaluations = [each[key] for each in report["evaluations"] for key in ("step", "loss")]
    sources = [each[key] for each in report["sources"] for key in ("examples", "tokens", "evalLoss")]
    metrics = [value for series in report["metrics"].values() for value in series]
    return [report["evalLossBefore"], report["evalLossAfter"], *report["losses"], *evaluations, *sources, *metrics]
