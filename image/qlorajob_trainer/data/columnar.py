"""Reads Parquet, and the Arrow files that the datasets library's `save_to_disk` writes."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from qlorajob_trainer.data.rows import Row, invalid

_ROWS_AT_ONCE = 64


def read(file: BinaryIO, name: str, kind: str) -> Iterator[Row]:
    """Yield the rows of a file whose `kind` is "Parquet" or "Arrow"."""
    import pyarrow

    try:
        batches = _batches(file, kind)
        parts = (each.slice(at, _ROWS_AT_ONCE) for each in batches for at in range(0, len(each), _ROWS_AT_ONCE))
        for number, values in enumerate((values for part in parts for values in part.to_pylist()), 1):
            yield Row(values, f"{name} row {number}", is_columnar=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise invalid(f"{name} is not a whole {kind} file ({error})") from None


def _batches(file: BinaryIO, kind: str) -> Iterator[Any]:
    import pyarrow.ipc
    import pyarrow.parquet

    is_indexed = file.read(6) == b"ARROW1"
    file.seek(0)
    if kind == "Parquet":
        yield from pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=_ROWS_AT_ONCE)
    elif is_indexed:
        reader = pyarrow.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pyarrow.ipc.open_stream(file)
