"""Tokenises a dataset into a folder, a row at a time, so that memory does not grow with its size."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import files, images, sources
from qlorajob_trainer.data.coverage import Coverage
from qlorajob_trainer.data.encoder import Encoded, Encoder
from qlorajob_trainer.data.examples import ExampleWriter
from qlorajob_trainer.data.formats import Content, RowParser
from qlorajob_trainer.data.rows import CHOOSE_YOURSELF, invalid, listed
from qlorajob_trainer.data.tally import Tally


def prepare(source: Place, dataset: Dataset, encoder: Encoder, folder: Path) -> None:
    """Write the files that `examples.load` reads. A row with nothing to learn is skipped, counted and warned of."""
    tally, coverage, stops, has_images = Tally(), Coverage(encoder.max_length), set[str](), False
    if dataset.columns.images and not encoder.processor:
        raise invalid("spec.dataset.columns.images names a column of images, and the model cannot see them")
    if unread := encoder.unread_template_args():
        tally.general.append(f"The chat template reads no {listed(unread)} (spec.model.chatTemplateArgs).")
    with ExampleWriter(folder, encoder.control.ids.values()) as writer:
        for content in contents(source, dataset, tally.general, takes_images=bool(encoder.processor)):
            encoded = Encoded() if content.is_excluded or content.blank else encoder.encode(content)
            coverage.add(content, encoded)
            tally.add(content.location, content.remarks)
            writer.add_row(encoded.examples, content.location, content.images)
            stops, has_images = stops | encoded.stops, has_images or bool(content.images)
        if not tally.rows:
            raise invalid(" ".join([f"{source} has no rows.", *tally.general]))
        if dataset.columns.images and not has_images:
            raise invalid(
                f"no row of {source} has an image in {dataset.columns.images!r} (spec.dataset.columns.images)"
            )
        coverage.require_enough(tally, encoder.allow, source)
        stop_tokens = sorted(encoder.control.ids[stop] for stop in stops if stop in encoder.control.ids)
        writer.finish(tally.rows, coverage.truncated, stop_tokens, tally.sentences())


def contents(source: Place, dataset: Dataset, warnings: list[str], takes_images: bool = False) -> Iterator[Content]:
    """Yield the dataset's conversations or texts, and add to `warnings` those about whole files."""
    with tempfile.TemporaryDirectory(prefix="qlorajob-data-") as scratch:
        beside = sources.FilesBeside(source, Path(scratch, "beside"))
        chosen = sources.fetch(source, dataset, Path(scratch), warnings)
        for path, name in chosen:
            find = functools.partial(images.find, functools.partial(beside.find, name), dataset.max_image_pixels)
            parser = RowParser(dataset, find if takes_images else None)
            try:
                rows = files.read(path, name, chosen.options, parser.has_columns, warnings)
                yield from (parser.parse(row) for row in rows if not row.is_blank)
            except Diagnosed as error:
                in_a_folder = not str(source).endswith(name)
                raise invalid(f"{error} (in a folder, {CHOOSE_YOURSELF})") if in_a_folder else error from None
