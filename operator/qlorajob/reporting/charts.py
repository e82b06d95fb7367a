"""Lays charts out for the templates. Places are percentages, so a chart stretches and its text keeps its size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from qlorajob.api.report import LengthHistogram
from qlorajob.reporting import scales
from qlorajob.reporting.curves import Curve
from qlorajob.reporting.scales import Scale

_MOST_DOTS = 30


@dataclass(frozen=True)
class ChartLine:
    name: str
    curve: Curve
    colour: int
    """Its number among the lines of its kind. The templates turn that into a colour and a pattern."""
    is_measured: bool = False
    """Whether only some steps have a value. Each then gets a dot, unless they are many."""

    @property
    def dots(self) -> Curve:
        return self.curve if len(self.curve) <= (_MOST_DOTS if self.is_measured else 1) else []

    @property
    def is_thinned(self) -> bool:
        return any(each.low != each.high for each in self.curve)


@dataclass(frozen=True)
class Chart:
    title: str
    across: Scale
    up: Scale
    lines: Sequence[ChartLine] = ()
    restarts: Sequence[int] = ()
    saved: tuple[int, float] | None = None
    """The step and the loss of the saved adapter."""
    histogram: LengthHistogram | None = None

    def x(self, value: float) -> float:
        return round(100 * self.across.share(value), 2)

    def y(self, value: float) -> float:
        return round(100 - 100 * self.up.share(value), 2)

    def path(self, line: ChartLine) -> str:
        return self._points((each.step, each.value) for each in line.curve)

    def band(self, line: ChartLine) -> str:
        """Return the outline of the range that a thinned line stands for."""
        highs, lows = [(each.step, each.high) for each in line.curve], [(each.step, each.low) for each in line.curve]
        return self._points([*highs, *reversed(lows)])

    def _points(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(step):g},{self.y(value):g}" for step, value in points)


def over_steps(
    title: str,
    lines: Iterable[ChartLine],
    steps: int,
    restarts: Sequence[int] = (),
    saved: tuple[int, float] | None = None,
    is_loss: bool = True,
) -> Chart | None:
    """Return None if no line has a point."""
    if not (drawn := [line for line in lines if line.curve]):
        return None
    up = scales.of_values((line.curve for line in drawn), may_be_logarithmic=is_loss)
    return Chart(title, scales.of_counts(steps), up, drawn, sorted(set(restarts)), saved)


def of_lengths(lengths: LengthHistogram) -> Chart:
    across, up = scales.of_counts(lengths.bin_width * len(lengths.counts)), scales.of_counts(max(lengths.counts))
    return Chart("Examples by length", across, up, histogram=lengths)
