"""Prints a comparison of runs: its tables, its curves and its findings."""

import os
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from qlorajob.cli import terminal
from qlorajob.reporting import plot, wording
from qlorajob.reporting.comparison import RunComparison

_COLOURS = ("bright_blue", "yellow", "green", "magenta", "bright_magenta", "cyan", "red", "bright_yellow")
_PLOT_WIDTH, _CELL_WIDTH, _GAP = 100, 60, 2
_CONTEXT = 15

Column = list[Text]
"""A heading, and then a cell for each run."""


def show(comparison: RunComparison) -> None:
    console = terminal.console()
    names = [
        Text.assemble(
            (str(number + 1), _colour(number)),
            f" {wording.one_line(run.name)}",
            (" (best)" * (run.name in comparison.best), "bold green"),
        )
        for number, run in enumerate(comparison.runs)
    ]
    settings = {path: _shortened(cells) for path, cells in comparison.settings().items()}
    for cells in (comparison.figures(), settings):
        columns = [[Text(wording.one_line(each)) for each in (heading, *own)] for heading, own in cells.items()]
        for table in _tables([Text("Run"), *names], columns, console.width):
            for line in console.render_lines(table, pad=False):
                _print(console, Text.assemble(*((each.text, each.style or "") for each in line)))
            console.print()
    width = min(console.width, _PLOT_WIDTH)
    for chart in () if console.options.ascii_only else comparison.charts(most_points=width):
        console.print(chart.title + " (logarithmic)" * chart.up.is_logarithmic, style="bold")
        for row in plot.draw(chart, width):
            _print(console, Text.assemble(*((text, _colour(colour)) for text, colour in row)))
        console.print()
    for finding in comparison.findings:
        console.print(wording.one_line(finding))


def _print(console: Console, line: Text) -> None:
    line.rstrip()
    console.print(line, no_wrap=True, overflow="crop")


def _colour(number: int | None) -> str:
    return "" if number is None else _COLOURS[number % len(_COLOURS)]


def _shortened(cells: Sequence[str]) -> list[str]:
    """Cut long values, such as chat templates, to the part where they begin to differ."""
    long = {cell for cell in cells if len(cell) > _CELL_WIDTH}
    shared = os.path.commonprefix([*long]) if len(long) > 1 else ""  # noqa: RUF071 (they are not paths)
    start = max(len(shared) - _CONTEXT, 0)
    end = start + _CELL_WIDTH
    return [
        f"{'...' * bool(start)}{cell[start:end]}{'...' * bool(cell[end:])}" if cell in long else cell for cell in cells
    ]


def _tables(names: Column, columns: list[Column], width: int) -> Iterator[Table]:
    """Yield tables that fit the width. Each begins with the names, and has as many columns as there is room for."""
    parts: list[list[Column]] = []
    for column in columns:
        if parts and sum(max(cell.cell_len for cell in each) + _GAP for each in (*parts[-1], column)) - _GAP <= width:
            parts[-1].append(column)
        else:
            parts.append([names, column])
    for part in parts:
        table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False)
        for heading, *_ in part:
            table.add_column(heading, overflow="fold")
        for row in zip(*(cells for _, *cells in part), strict=True):
            table.add_row(*row)
        yield table
