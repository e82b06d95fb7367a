"""Implements `qlorajob data`, which prints the examples as the model will see them. It downloads no weights."""

import itertools
import math
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qlorajob.api.plan import Plan
from qlorajob.api.report import LengthHistogram
from qlorajob.api.spec import ObjectiveType
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import plans
from qlorajob_trainer.data import examples, preparation, profile, review
from qlorajob_trainer.data.example_files import SourceSummary
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.data.order import MixedOrder, Order
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models import base_model
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.bucket_model import BucketModel
from qlorajob_trainer.objectives.choice import objective_for
from qlorajob_trainer.preflight import starting_point
from qlorajob_trainer.preflight.encoding import encoder_for

_BINS, _BAR_WIDTH = 8, 40
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def show(plan: Plan, count: int) -> None:
    """Print the files read, the first `count` examples, a histogram of lengths and the counts of rows."""
    with tempfile.TemporaryDirectory(prefix="qlorajob-data-") as scratch:
        alone, general = ProcessGroup(0, 1, torch.device("cpu")), list[str]()
        plan, base = starting_point.settle(plan, _inspect(plan), alone, Path(scratch), general)
        training, encoder = plan.training, encoder_for(plan, base)
        folder, objective = Path(scratch, "data"), objective_for(plan.objective, base.config.is_encoder_decoder)
        preparation.prepare(plan.source, plan.dataset, encoder, folder, plan.other_sources, plan.objective.type)
        data = examples.load(folder, plan.dataset.eval_fraction, training.seed)
        summary, order = data.summary, data.order(training.batch_size, training.seed)
        print("The model learns what is between \u00ab and \u00bb.")
        for number, source in enumerate(summary.sources):
            part = data.held_out if source.is_held_out else data.train
            if summary.sources[1:]:
                print(f"\n=== spec.{source.field}: {_described(source, number, order)}")
            for example in itertools.islice(part.where(part.sources == number), count):
                _show_example(objective.scored(example), plan.objective.type, base.tokenizer)
        lengths = profile.lengths_of(data)
        print(f"\nTokens in an example (at most {encoder.max_length})\n{_drawn(profile.histogram(lengths, _BINS))}")
        print(f"median {np.median(lengths):g}, 95% within {np.percentile(lengths, 95):.0f}, longest {lengths.max()}\n")
        print(f"{summary.rows_read} rows: {summary.rows_truncated} truncated, {summary.rows_skipped} skipped,", end=" ")
        print(f"{data.rows_held_out} held out. {order.total_steps(training.epochs, training.max_steps)} steps.")
        if len(lengths) > summary.rows_read - summary.rows_skipped:
            print(f"They make {len(lengths)} examples, as the template rewrites a turn once another follows it.")
        warnings = (
            warning.translate(_ESCAPES | {ord("\n"): " "}) for warning in (*general, *review.warnings(plan, data))
        )
        sys.stdout.writelines(f"Warning: {warning}\n" for warning in warnings)


def _described(source: SourceSummary, number: int, order: Order) -> str:
    if source.is_held_out or not isinstance(order, MixedOrder):
        return f"{source.rows_read} rows{', all held out' * source.is_held_out}"
    return f"{source.rows_read} rows, which give {order.quotas[number] / order.count:.1%} of the examples"


def _show_example(example: Example, objective: ObjectiveType, tokenizer: Any) -> None:
    label = "desirable: " if example.is_desirable else "undesirable: "
    titles = ["chosen: ", "rejected: "] if example.rejected else [label if objective == "kto" else ""]
    for title, each in zip(titles, example.sequences, strict=True):
        print(f"\n--- {title}{len(each.tokens)} tokens, {each.supervised_count} supervised", end="")
        print(*(f", an image of {width} by {height}" for width, height in (i.size for i in each.images)), sep="")
        print(_highlighted(each, tokenizer).rstrip("\n"))


def _inspect(plan: Plan) -> ModelInfo:
    if not plan.model_source:
        return base_model.inspect(plan, base_model.resolve_commit(plan))
    found = BucketModel.find(plan.model_source)
    found.fetch_companions()
    return base_model.inspect(plan, None, copy=found.folder)


def _highlighted(example: Example, tokenizer: Any) -> str:
    opening, closing = ("\x1b[32m\u00ab", "\u00bb\x1b[0m") if sys.stdout.isatty() else ("\u00ab", "\u00bb")
    parts = []
    for is_supervised, run in itertools.groupby(zip(example.supervised, example.tokens, strict=True), lambda at: at[0]):
        text = tokenizer.decode([int(token) for _, token in run]).translate(_ESCAPES)
        if example.images:
            text = re.sub(r"(<[^<>]+>)\1{3,}", lambda at: f"{at[1]}\u00d7{at[0].count(at[1])}", text)
        parts.append(f"{opening}{text}{closing}" if is_supervised else text)
    return "".join(parts)


def _drawn(histogram: LengthHistogram) -> str:
    width, counts = histogram.bin_width, histogram.counts
    rows = enumerate((count, "#" * math.ceil(count * _BAR_WIDTH / max(counts))) for count in counts)
    return "\n".join(f"{at * width:>7}-{(at + 1) * width - 1:<7}{count:>8} {bar}".rstrip() for at, (count, bar) in rows)


if __name__ == "__main__":
    try:
        show(plans.read(sys.stdin.buffer.read()), int(sys.argv[1]))
    except Diagnosed as error:
        sys.exit(f"{error.reason}: {error}")
    except OSError as error:  # the hub's errors too
        sys.exit(f"qlorajob: {error}")
