"""Chooses an axis's range and its ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from qlorajob.reporting.curves import Curve

_MOST_INTERVALS = 5
# Beyond this ratio, the start of a loss or one spike would flatten the rest of it on a linear axis.
_LOGARITHMIC_FROM = 50


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[float]
    is_logarithmic: bool = False

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def of_counts(highest: int) -> Scale:
    """Return an axis from 0 with whole ticks, for steps, tokens or examples."""
    interval = max(round(_interval(highest or 1)), 1)
    return Scale(0, highest or 1, [*range(0, highest + 1, interval)])


def of_values(curves: Iterable[Curve], may_be_logarithmic: bool = False) -> Scale:
    points = [point for curve in curves for point in curve]
    low, high = min(each.low for each in points), max(each.high for each in points)
    if may_be_logarithmic and low > 0 and high > _LOGARITHMIC_FROM * low:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        ticks = [10.0**power for power in range(last, first - 1, -math.ceil((last - first) / _MOST_INTERVALS))]
        return Scale(10.0**first, 10.0**last, ticks, is_logarithmic=True)
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-12):
        margin = abs(high) / 10 or 1
        low, high = low - margin * (low != 0), high + margin
    interval = _interval(high - low)
    ticks = [number * interval for number in range(math.floor(low / interval), math.ceil(high / interval) + 1)]
    return Scale(ticks[0], ticks[-1], ticks)


def label(tick: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if 1e9 > abs(tick) >= max(size, 1e4):
            return f"{tick / size:g}{suffix}"
    return f"{tick:g}"


def _interval(span: float) -> float:
    """Return the smallest round distance between ticks that does not crowd the axis."""
    unit = 10.0 ** math.floor(math.log10(span / _MOST_INTERVALS))
    return next(factor * unit for factor in (1, 2, 5, 10) if factor * unit * _MOST_INTERVALS >= span * (1 - 1e-9))
