"""Takes the curves out of a report, and thins a long one without hiding its spikes."""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from qlorajob.api.report import Report

MOST_POINTS = 400


class CurvePoint(NamedTuple):
    """A value at a step, or the mean and the range of neighbouring steps' values."""

    step: float
    value: float
    low: float
    high: float


Curve = list[CurvePoint]


def thinned(steps: Sequence[int], values: Sequence[float], most: int = MOST_POINTS) -> Curve:
    count = min(len(values), most)
    edges = [len(values) * number // count for number in range(count + 1)] if count else []
    parts = ((steps[start] + steps[end - 1], values[start:end]) for start, end in itertools.pairwise(edges))
    return [CurvePoint(twice / 2, statistics.fmean(part), min(part), max(part)) for twice, part in parts]


def by_step(values: Sequence[float], most: int = MOST_POINTS) -> Curve:
    """Return the curve of a figure that each step has."""
    return thinned(range(1, len(values) + 1), values, most)


def measured(values: dict[int, float | None], most: int = MOST_POINTS) -> Curve:
    """Return the curve of a figure that only some steps have."""
    known = {step: value for step, value in values.items() if value is not None}
    return thinned([*known], [*known.values()], most)


def held_out_loss(report: Report, most: int = MOST_POINTS) -> Curve:
    """An older report has no evaluations, but only the loss after its last step."""
    later: dict[int, float | None] = {each.step: each.loss for each in report.evaluations}
    return measured({0: report.eval_loss_before, **(later or {len(report.losses): report.eval_loss_after})}, most)
