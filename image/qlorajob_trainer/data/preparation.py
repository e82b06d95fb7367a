"""Tokenises a dataset into a folder, a batch of rows at a time, so that memory does not grow with its size."""

import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_trainer.data import examples, files, sources
from qlorajob_trainer.data.formats import Content, RowParser
from qlorajob_trainer.data.masks import Encoder
from qlorajob_trainer.data.rows import invalid

_BATCH_ROWS = 256


def prepare(source: Place, dataset: Dataset, encoder: Encoder, folder: Path) -> None:
    """Write the files that `examples.load` reads. A row with nothing to learn is skipped and counted."""
    folder.mkdir(parents=True)
    read = kept = truncated = length = highest_token = 0
    digest, warnings = hashlib.sha256(), list[str]()
    with (
        (folder / examples.TOKENS_FILE).open("wb") as tokens,
        (folder / examples.SUPERVISED_FILE).open("wb") as supervised,
        (folder / examples.ENDS_FILE).open("wb") as ends,
    ):
        for batch in contents(source, dataset, warnings):
            read += len(batch)
            encoded = encoder.encode([content for content in batch if not content.is_empty])
            for example in (each for each in encoded if each.supervised.any()):
                kept, truncated, length = kept + 1, truncated + example.truncated, length + len(example.tokens)
                highest_token = max(highest_token, int(example.tokens.max()))
                tokens.write(example.tokens.data)
                supervised.write(example.supervised.data)
                ends.write(np.int64(length).tobytes())
                digest.update(example.tokens.tobytes() + example.supervised.tobytes())
    if not read:
        raise invalid(f"{source} has no rows")
    if not kept:
        within = f"within its first {encoder.max_length} tokens (spec.training.maxLength)"
        raise invalid(f"{source}: no row has a request and an answer {within}")
    counts = {"rows_read": read, "rows_truncated": truncated, "rows_skipped": read - kept}
    summary = examples.Summary(**counts, highest_token=highest_token, digest=digest.hexdigest(), warnings=warnings)
    (folder / examples.SUMMARY_FILE).write_text(summary.model_dump_json())


def contents(source: Place, dataset: Dataset, warnings: list[str]) -> Iterator[list[Content]]:
    """Yield the dataset's conversations or texts in batches. A batch comes from one file, and so has one format."""
    with tempfile.TemporaryDirectory(prefix="qlorajob-data-") as scratch:
        for path, name in sources.fetch(source, dataset.split, Path(scratch)):
            parser = RowParser(dataset)
            rows = files.read(path, name, dataset.encoding, parser.has_columns, warnings)
            parsed = (parser.parse(row) for row in rows if not row.is_blank)
            while batch := list(itertools.islice(parsed, _BATCH_ROWS)):
                yield batch
