"""Reads a CSV or TSV whose form the dataset's card describes. Nothing is guessed, as it is in tables.py."""

import csv
import itertools
from collections.abc import Iterator

from qlorajob_trainer.data.options import ReadOptions
from qlorajob_trainer.data.rows import MAX_ROW_CHARACTERS, Row, invalid
from qlorajob_trainer.data.tables import Header


def read(lines: Iterator[str], name: str, options: ReadOptions, usual_delimiter: str) -> Iterator[Row]:
    """Yield the rows as pandas' `read_csv` does with these options, but with every cell as text."""
    records = _records(lines, name, options, usual_delimiter)
    names, header = options.names, options.header
    if header == "infer":
        header = None if names else 0
    if header is not None:
        location, cells = next(itertools.islice(records, header, None), (name, []))
        names = names or Header(cells, location).names
    for location, cells in itertools.islice(records, options.nrows):
        columns = names or [str(number) for number in range(len(cells))]
        if any(cells[len(columns) :]):
            raise invalid(f"{location}: it has {len(cells)} cells under {len(columns)} columns")
        # pandas writes its index as a first column without a name.
        yield Row(
            {column or f"Unnamed: {at}": cell for at, (column, cell) in enumerate(zip(columns, cells, strict=False))},
            location,
        )


def _records(lines: Iterator[str], name: str, options: ReadOptions, usual: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the cells of each record that is not skipped or blank."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    first = 1
    try:
        reader = csv.reader(
            lines,
            delimiter=options.delimiter or usual,
            quotechar=options.quotechar,
            quoting=csv.QUOTE_NONE if options.quoting == csv.QUOTE_NONE else csv.QUOTE_MINIMAL,
            escapechar=options.escapechar,
            doublequote=options.doublequote,
            skipinitialspace=options.skipinitialspace,
            strict=True,
        )
        for number, cells in enumerate(reader):
            if number >= options.skiprows and (cells[1:] or "".join(cells).strip()):
                yield f"{name} line {first}", cells
            first = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        raise invalid(f"{name} line {first}: it cannot be read as the dataset's card describes it ({error})") from None
