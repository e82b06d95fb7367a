"""Tokenises a dataset into a folder, a row at a time, so that memory does not grow with its size."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from qlorajob.api.locations import Dataset, DataSource
from qlorajob.api.plan import Place
from qlorajob.api.spec import ObjectiveType
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import files, images, pairs, sources
from qlorajob_trainer.data.coverage import Coverage
from qlorajob_trainer.data.encoder import Encoded, Encoder
from qlorajob_trainer.data.example_files import ExampleWriter, SourceSummary
from qlorajob_trainer.data.formats import Content, RowParser
from qlorajob_trainer.data.preferences import LabelledParser, PairParser
from qlorajob_trainer.data.rows import CHOOSE_YOURSELF, invalid, listed
from qlorajob_trainer.data.tally import Tally

_PARSERS = {"sft": RowParser, "dpo": PairParser, "orpo": PairParser, "kto": LabelledParser}


def prepare(
    source: Place,
    dataset: Dataset,
    encoder: Encoder,
    folder: Path,
    other_sources: Sequence[Place] = (),
    objective: ObjectiveType = "sft",
) -> None:
    """Write the files that `examples.load` reads. A row with nothing to learn is skipped, counted and warned of."""
    summaries, warnings, stops = [], list[str](), set[str]()
    with ExampleWriter(folder, encoder.control.ids.values()) as writer:
        for place, (field, settings) in zip([source, *other_sources], dataset.sources().items(), strict=True):
            reader = _SourceReader(field, place, settings, encoder.allowing(settings.allow or ()), objective)
            try:
                summaries.append(reader.read_into(writer))
            except Diagnosed as error:
                raise Diagnosed(error.reason, reader.attributed(str(error))) from None
            warnings += map(reader.attributed, reader.tally.sentences())
            stops |= reader.stops
        if unread := encoder.unread_template_args():
            warnings.append(f"The chat template reads no {listed(unread)} (spec.model.chatTemplateArgs).")
        stop_tokens = sorted(encoder.control.ids[stop] for stop in stops if stop in encoder.control.ids)
        max_length = None if encoder.is_encoder_decoder else encoder.max_length
        writer.finish(objective, max_length, summaries, stop_tokens, warnings)


class _SourceReader:
    def __init__(self, field: str, place: Place, settings: DataSource, encoder: Encoder, objective: ObjectiveType):
        self._field, self._place, self._settings = field, place, settings
        self._encoder, self._objective = encoder, objective
        self.tally, self.stops = Tally(), set[str]()

    def attributed(self, text: str) -> str:
        """Name the source in a message or a location. Those who word them know only `spec.dataset`."""
        if self._field == "dataset":
            return text
        return f"spec.{self._field}: " + text.replace("spec.dataset.", f"spec.{self._field}.")

    def read_into(self, writer: ExampleWriter) -> SourceSummary:
        place, settings, encoder, tally = self._place, self._settings, self._encoder, self.tally
        coverage, rows_before, has_images = Coverage(encoder.max_length), writer.rows, False
        if settings.columns.images and not encoder.processor:
            raise invalid("spec.dataset.columns.images names a column of images, and the model cannot see them")
        for content in contents(place, settings, tally.general, bool(encoder.processor), self._objective):
            encoded = self._encoded(content)
            coverage.add(content, encoded)
            tally.add(content.location, content.remarks)
            writer.add_row(encoded.examples, self.attributed(content.location), content.images)
            self.stops, has_images = self.stops | encoded.stops, has_images or bool(content.images)
        if not tally.rows:
            raise invalid(" ".join([f"{place} has no rows.", *tally.general]))
        if settings.columns.images and not has_images:
            raise invalid(
                f"no row of {place} has an image in {settings.columns.images!r} (spec.dataset.columns.images)"
            )
        coverage.require_enough(tally, encoder.allow, place)
        return SourceSummary(
            field=self._field,
            uri=settings.uri.partition("?")[0] if place.scheme == "https" else settings.uri,  # it may hold a signature
            weight=getattr(settings, "weight", None),
            is_held_out=self._field == "dataset.eval",
            rows_read=tally.rows,
            rows_truncated=coverage.truncated,
            rows_kept=writer.rows - rows_before,
        )

    def _encoded(self, content: Content) -> Encoded:
        if content.is_excluded or content.blank:
            return Encoded()
        return self._encoder.encode(content) if self._objective == "sft" else pairs.encode(content, self._encoder)


def contents(
    source: Place,
    dataset: DataSource,
    warnings: list[str],
    takes_images: bool = False,
    objective: ObjectiveType = "sft",
) -> Iterator[Content]:
    """Yield the dataset's conversations or texts, and add to `warnings` those about whole files."""
    with tempfile.TemporaryDirectory(prefix="qlorajob-data-") as scratch:
        beside = sources.FilesBeside(source, Path(scratch, "beside"))
        chosen = sources.fetch(source, dataset, Path(scratch), warnings)
        for path, name in chosen:
            find = functools.partial(images.find, functools.partial(beside.find, name), dataset.max_image_pixels)
            parser = _PARSERS[objective](dataset, find if takes_images else None)
            try:
                rows = files.read(path, name, chosen.options, parser.has_columns, warnings)
                yield from (parser.parse(row) for row in rows if not row.is_blank)
            except Diagnosed as error:
                in_a_folder = not str(source).endswith(name)
                raise invalid(f"{error} (in a folder, {CHOOSE_YOURSELF})") if in_a_folder else error from None
