"""Draws a chart with Braille dots, for a terminal."""

import itertools
import math
from collections.abc import Iterator

from qlorajob.reporting import scales
from qlorajob.reporting.charts import Chart, ChartLine

_FEWEST_ROWS = 10
_SPIKE_DOTS = 4
_BLANK = 0x2800
# The bit of each of a character's dots, by its column and its row.
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))

Cell = tuple[str, int | None]
"""Some text, with the colour of the line that it belongs to."""


def draw(chart: Chart, width: int) -> Iterator[list[Cell]]:
    """Yield the rows. Each line ends in its number, counted from 1, so that it can be told without its colour."""
    labels = {round(chart.y(tick) / 100 * _last_row(chart)): scales.label(tick) for tick in chart.up.ticks}
    margin, digits = max(map(len, labels.values())), len(str(max(line.colour for line in chart.lines) + 1))
    columns = max(width - margin - 2 - 3 * (digits + 1), 8)
    bits, colours, ends = dict[tuple[int, int], int](), dict[tuple[int, int], int](), dict[int, list[Cell]]()
    for line in chart.lines:
        for x, y in _dots(chart, line, columns):
            place = x // 2, y // 4
            bits[place], colours[place] = bits.get(place, 0) | _DOTS[x % 2][y % 4], line.colour
        ends.setdefault(_dot_row(chart, line.curve[-1].value) // 4, []).append((f" {line.colour + 1}", line.colour))
    for row in range(_last_row(chart) + 1):
        axis = f"{labels[row]:>{margin}} ┤" if row in labels else f"{'':>{margin}} │"
        places = ((column, row) for column in range(columns))
        cells: list[Cell] = [(chr(_BLANK + bits[at]), colours[at]) if at in bits else (" ", None) for at in places]
        numbers = ends.get(row, [])
        yield [(axis, None), *cells, *(numbers if len(numbers) <= 3 else [*numbers[:2], (" …", None)])]
    yield [(f"{'':>{margin}} └{'─' * columns}", None)]
    yield [(f"{'':>{margin}} 0{f'step {chart.across.high:,.0f}':>{columns}}", None)]


def _dots(chart: Chart, line: ChartLine, columns: int) -> Iterator[tuple[int, int]]:
    """Yield the dots that join a line's points. A point that stands for many steps also shows any spike."""
    points = [(round(chart.x(each.step) / 100 * (2 * columns - 1)), _dot_row(chart, each.value)) for each in line.curve]
    for (x, y), each in zip(points, line.curve, strict=True):
        if y - (top := _dot_row(chart, each.high)) >= _SPIKE_DOTS:
            yield from ((x, between) for between in range(top, y))
        yield x, y
    for (x, y), (next_x, next_y) in itertools.pairwise(points):
        length = max(next_x - x, abs(next_y - y), 1)
        for along in range(length + 1):
            yield round(x + (next_x - x) * along / length), round(y + (next_y - y) * along / length)


def _dot_row(chart: Chart, value: float) -> int:
    """The axis runs from the middle of the first row of characters to the middle of the last."""
    return 2 + round(chart.y(value) / 100 * 4 * _last_row(chart))


def _last_row(chart: Chart) -> int:
    """Give the ticks evenly spaced rows."""
    intervals = max(len(chart.up.ticks) - 1, 1)
    return intervals * math.ceil((_FEWEST_ROWS - 1) / intervals)
